// What a running process was doing when it was looked at from outside.
#pragma once

#include <cstdint>
#include <optional>

#include "tracer/format/layout.hpp"

namespace rdmatrace::config {

struct Activity {
  /// The letters are those of /proc/PID/stat.
  enum class State : char { Unknown = 0, OnCpu = 'R', Sleeping = 'S', InKernel = 'D', Stopped = 'T' };

  State state = State::Unknown;  // Of its busiest thread. Unknown for a process in another pid namespace.
  int64_t seen_ns = 0;           // Since the epoch.
};

/// For a process that runs: asks the kernel now or, for a copy in a pack, gives what was stored when it was packed.
/// Unknown for a pack that stored none.
std::optional<Activity> activity_of(const format::FileHeader& header, int64_t now_ns);

/// Stores it in the header of a copy.
void store_activity(format::FileHeader& header, const Activity& activity);

}  // namespace rdmatrace::config
