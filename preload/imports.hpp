// Catches the system calls of the RDMA libraries alone, through their import slots.
#pragma once

namespace rdmatrace::preload {

/// Patches the slots of libraries that are new, and the first time also those of _exit and exec.
/// Cheap unless a module was loaded since the last time. Leaves errno as it was.
void watch_imports();

}  // namespace rdmatrace::preload
