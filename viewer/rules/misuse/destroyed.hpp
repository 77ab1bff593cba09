// Objects that are used after they were destroyed.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// For a process that crashed: the finding if that was in a call on an object which it had destroyed.
/// `interrupted` is the recorded call that it was in, if any.
Verdict crash_on_destroyed(const Context& context, const Process& process, const Call* interrupted);

/// For a process whose last call gave it a completion of a QP that it had already destroyed.
Verdict last_input_was_stale(const Context& context, const Process& process);

}  // namespace rdmatrace::rules
