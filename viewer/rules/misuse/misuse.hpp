// What the rules about misused objects offer to other rules.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// For a process that crashed: the finding if that was in a call on an object which it had destroyed.
/// `interrupted` is the recorded call that it was in, if any.
Verdict crash_on_destroyed(const Context& context, const Process& process, const Call* interrupted);

/// The traced process whose objects `child` inherited by fork, or null.
const Process* parent_of(const Context& context, const Process& child);
/// The parent's own record of a QP that a child inherited, or null.
const Qp* inherited_from(const Context& context, const Qp& qp);

}  // namespace rdmatrace::rules
