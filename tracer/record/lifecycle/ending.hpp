// How the process ends: exit, a fatal signal or exec. The trace is complete without any of it.
#pragma once

#include "tracer/format/layout.hpp"

namespace rdmatrace::record {

/// Records the status given to exit(). Called early, so that it runs after the program's own destructors.
void watch_exit();

/// Takes the fatal signals that are still at their default action.
void watch_fatal_signals();

/// Redirects _exit and the exec family in the modules that were loaded with the program.
void watch_exec();

/// The ending of this process's own trace, filled in but for its kind; null if it has none, as a vfork child has not.
format::Ending* begin_ending(int status);

}  // namespace rdmatrace::record
