// How the process ends: exit, a fatal signal or exec. The trace is complete without any of it.
#pragma once

#include "tracer/format/layout.hpp"

namespace rdmatrace::record {

/// Records the status given to exit(). Called early, so that it runs after the program's own destructors.
void watch_exit();

void record_exit(int status);

/// Installs our handler for each fatal signal that is still at its default action.
void watch_fatal_signals();

/// Fills in the trace's record of the ending, all but its kind. Null if this process has no trace of its own, as is
/// the case in a vfork child.
format::Ending* begin_ending(int status);

}  // namespace rdmatrace::record
