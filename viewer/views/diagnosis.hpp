// A diagnosis, for people and for programs.
#pragma once

#include "viewer/base/terminal.hpp"
#include "viewer/rules/diagnose.hpp"

namespace rdmatrace::views {

/// What the traces cover, then each finding. `errors_only` leaves out the rest, and the coverage.
void write_diagnosis(base::Terminal& out, const model::Job& job, const rules::Diagnosis& diagnosis,
                     symbols::Symbolizer& symbolizer, bool errors_only = false);

void write_diagnosis_json(base::Output& out, const model::Job& job, const rules::Diagnosis& diagnosis,
                          symbols::Symbolizer& symbolizer);

}  // namespace rdmatrace::views
