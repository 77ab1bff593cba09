// A summary for people, and for programs.
#pragma once

#include "viewer/base/json.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/symbols/symbolizer.hpp"
#include "viewer/views/summary/summary.hpp"
#include "viewer/views/verdict.hpp"

namespace rdmatrace::summary {

/// One screen, unless `all` is set.
void write_text(base::Terminal& out, const Summary& summary, const views::Verdict& verdict,
                symbols::Symbolizer& symbolizer, bool all);
void write_json(base::Json& json, const Summary& summary, const views::Verdict& verdict,
                symbols::Symbolizer& symbolizer);

/// The keys of the rates, in an object that the caller has begun.
void write_rates(base::Json& json, const Throughput& moved);
void write_percentiles(base::Json& json, const Percentiles& percentiles);

}  // namespace rdmatrace::summary
