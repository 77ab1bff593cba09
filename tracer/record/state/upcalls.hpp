// The only calls from this folder to the layers above it. They are declared here and defined there, so that includes
// point one way.
#pragma once

#include <cstddef>

#include "tracer/format/schema.hpp"

namespace rdmatrace::record {

struct Thread;

/// Starts tracing unless that was tried before. Returns whether it is going on. In lifecycle/startup.cpp.
bool ensure_started(Thread& first);

/// In a forked child, lets go of the parent's trace. In lifecycle/startup.cpp.
void leave_parent();

/// Records the thread's open calls, all but the outermost `keep`, as left without returning. In calls/control.cpp.
void abandon_calls(Thread& thread, size_t keep);

/// Records what can be read of an object whose making was not seen. In evidence/facts.cpp.
void record_adoption(Thread& thread, format::ObjectId id, const void* address);

}  // namespace rdmatrace::record
