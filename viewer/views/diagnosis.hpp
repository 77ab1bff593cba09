// A diagnosis, for people and for programs.
#pragma once

#include "viewer/base/terminal.hpp"
#include "viewer/rules/diagnose.hpp"

namespace rdmatrace::views {

/// The least severity to write. By default JSON has every finding, and text only the notes that bear on the verdict.
using LeastSeverity = std::optional<rules::Severity>;

/// The errors alone, for `run`.
void write_errors(base::Terminal& out, const rules::Diagnosis& diagnosis, symbols::Symbolizer& symbolizer);

/// What the traces cover, then the verdict and each finding.
void write_diagnosis(base::Terminal& out, const model::Job& job, const rules::Diagnosis& diagnosis,
                     symbols::Symbolizer& symbolizer, LeastSeverity least);

void write_diagnosis_json(base::Output& out, const model::Job& job, const rules::Diagnosis& diagnosis,
                          symbols::Symbolizer& symbolizer, LeastSeverity least);

}  // namespace rdmatrace::views
