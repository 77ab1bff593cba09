// Catches the inline verbs, by patching the function tables in the provider's own objects.
#pragma once

#include "tracer/record/calls/control.hpp"

namespace rdmatrace::preload {

/// After a call has succeeded: patches the tables that it made, or that it may have rewritten.
void patch_slots_after(const record::CallFrame& frame);

}  // namespace rdmatrace::preload
