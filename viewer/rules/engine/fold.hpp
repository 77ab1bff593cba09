#pragma once

#include "viewer/rules/engine/finding.hpp"

namespace rdmatrace::rules {

/// Makes one finding of each fault, whatever it led to and however often it happened, and puts them in order.
void fold(const model::Job& job, Findings& findings);

}  // namespace rdmatrace::rules
