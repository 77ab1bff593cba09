// The kernel's log as evidence. It never makes a finding or changes one: its lines are about the whole host.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// Adds what the hosts of a folded finding's process and first culprit logged around the failure.
void add_kernel_lines(const Context& context, Finding& finding);

}  // namespace rdmatrace::rules
