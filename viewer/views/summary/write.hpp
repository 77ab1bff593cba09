// A summary for people, and for programs.
#pragma once

#include "viewer/base/json.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/symbols/symbolizer.hpp"
#include "viewer/views/summary/summary.hpp"

namespace rdmatrace::summary {

/// One screen, unless `all` is set.
void write_text(base::Terminal& out, const Summary& summary, symbols::Symbolizer& symbolizer, bool all);
void write_json(base::Json& json, const Summary& summary, symbols::Symbolizer& symbolizer);

void write_percentiles(base::Json& json, const Percentiles& percentiles);

}  // namespace rdmatrace::summary
