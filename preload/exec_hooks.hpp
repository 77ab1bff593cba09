// Records an exec, which ends a trace without running the exit handlers.
#pragma once

namespace rdmatrace::preload {

/// Redirects the exec functions in the modules that were loaded with the program. They cannot be exported as those of
/// libc/functions.def are, since the execl functions take any number of arguments.
void redirect_exec();

}  // namespace rdmatrace::preload
