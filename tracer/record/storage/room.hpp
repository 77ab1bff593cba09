// How much the recorder may take of what the program is limited in: its address space, and its cgroup's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rdmatrace::record {

/// How much more address space we may take, if we have `held` already. Without `ulimit -v`, there is no bound.
uint64_t spare_address_space(uint64_t held = 0);

/// Pages of tmpfs count against the memory limit of the cgroup that wrote them, until their file is removed.
struct MemoryCharge {
  uint64_t limit;
  uint64_t unreclaimable;  // Anonymous and shared memory, which includes tmpfs.
  uint64_t shared;

  /// For a file or folder on tmpfs, that of this process's cgroup with the least room. None otherwise.
  static std::optional<MemoryCharge> of(int fd);

  /// How much all traces together may take.
  [[nodiscard]] uint64_t budget() const;
  /// How much the traces in `folder` may grow. Negative if they are so far over their share that no other should start.
  [[nodiscard]] int64_t spare_in(const std::string& folder) const;
};

}  // namespace rdmatrace::record
