// A summary for people, and for programs.
#pragma once

#include "viewer/render/json.hpp"
#include "viewer/render/terminal.hpp"
#include "viewer/summary/summary.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::summary {

/// One screen, unless `all` is set.
void write_text(render::Terminal& out, const Summary& summary, symbols::Symbolizer& symbolizer, bool all);
void write_json(render::Json& json, const Summary& summary, symbols::Symbolizer& symbolizer);

void write_percentiles(render::Json& json, const Percentiles& percentiles);

}  // namespace rdmatrace::summary
