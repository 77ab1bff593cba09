// What a forked child has from its parent.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// The traced process whose objects `child` inherited by fork, or null.
const Process* parent_of(const Context& context, const Process& child);
/// The parent's own record of a QP that a child inherited, or null.
const Qp* inherited_from(const Context& context, const Qp& qp);

}  // namespace rdmatrace::rules
