// Reads a seccomp filter that the program is about to install.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <span>

namespace rdmatrace::record {

/// From best to worst. To refuse is to return an error. A signal, or a report to a supervisor, counts as a kill.
enum class Treatment : uint8_t { Allows, MayRefuse, MayKill };

/// The worst that the filter does to a system call that the recorder may make, whatever its arguments are.
Treatment treatment_of_our_system_calls(std::span<const sock_filter> filter);

}  // namespace rdmatrace::record
