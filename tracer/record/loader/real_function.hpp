// Finds the function that a program would have called, had we not been preloaded.
#pragma once

#include "tracer/api/calls.hpp"

namespace rdmatrace::record {

/// The next definition of an export after ours, or null if the loaded libraries have none. Where several copies of
/// a library were loaded RTLD_LOCAL, the calling `site` decides; with none, the copy that this thread last used.
void* real_function(const api::Call& call, uintptr_t site);

}  // namespace rdmatrace::record
