// Stands between the program and the functions of glibc in functions.def.
//
// A hook always comes last, directly before glibc. Sanitizers, UCX and the JVM's libjsig have their own `sigaction`:
// our export passes the call on to such a one, and when that asks dlsym for glibc's, it is given the hook.
#pragma once

#include <cstdint>

namespace rdmatrace::preload {

// These call nothing in libc, since a sanitizer looks its functions up before they work.

/// Our hook for the function of glibc that has this name, or null.
void* libc_hook_named(const char* name);

/// Whether dlsym(RTLD_NEXT, name) from the code at `caller` would find glibc's own function.
bool is_glibc_next(const char* name, uintptr_t caller);

}  // namespace rdmatrace::preload
