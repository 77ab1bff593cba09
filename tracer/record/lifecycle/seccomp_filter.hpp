// Reads a seccomp filter that the program is about to install.
#pragma once

#include <linux/filter.h>

#include <span>

namespace rdmatrace::record {

/// Whether the filter allows every system call that the recorder may make, whatever its arguments are.
bool allows_our_system_calls(std::span<const sock_filter> filter);

}  // namespace rdmatrace::record
