// A hook is bound to one real function, so it needs no lookup to forward a call. The hooks are a fixed set, and a
// library that is loaded again and again would use them up, so those of unloaded libraries are bound anew.
#pragma once

#include <atomic>

namespace rdmatrace::preload {

/// Binds `bound`, which belongs to one hook, to `real` if the library of its present function is gone.
bool rebind_if_unloaded(std::atomic<void*>& bound, void* real);

/// Says on standard error and in the trace that a function is left untraced.
void report_lack_of_hooks();

}  // namespace rdmatrace::preload
