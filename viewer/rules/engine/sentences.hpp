// Words a finding, once folding is done with it.
#pragma once

#include "viewer/rules/engine/finding.hpp"

namespace rdmatrace::rules {

/// "SYMPTOM: REASON", as it reads within the process that it is in.
std::string symptom_and_reason(const Finding& finding);

/// Sets the headline, and adds what followed and who else was affected to the evidence.
void write_sentences(const model::Job& job, Finding& finding);

}  // namespace rdmatrace::rules
