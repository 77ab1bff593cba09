// Globals that belong to one process. A forked child must not inherit its parent's locks, trace or rate limits.
#pragma once

/// Declares a global whose bytes are set to zero in a forked child. The linker gathers all of them in one section, so
/// there is no list to keep up to date.
#define RDMATRACE_PER_PROCESS [[gnu::section("rdmatrace_per_process")]] constinit

namespace rdmatrace::record {

/// To be called in a forked child, while it has one thread.
void reset_per_process_globals();

}  // namespace rdmatrace::record
