// Catches the ends of a process that run no exit handler: _exit and the exec family.
#pragma once

namespace rdmatrace::preload {

/// Patches the import slots of the modules that were loaded with the program. Needs the private stack.
void redirect_exit_and_exec();

}  // namespace rdmatrace::preload
