#include "tracer/record/storage/room.hpp"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdlib>

#include "tracer/config/small_file.hpp"
#include "tracer/config/store.hpp"
#include "tracer/format/layout.hpp"
#include "tracer/record/runtime/private_stack.hpp"

namespace rdmatrace::record {
namespace {

/// We take at most one part in so many of what the program has left. It may well need the rest later.
constexpr uint64_t kShareOfRoom = 8;

uint64_t share_of(uint64_t limit, uint64_t used, uint64_t held) {
  const uint64_t share = (limit - std::min(limit, used) + held) / kShareOfRoom;
  return share - std::min(share, held);
}

uint64_t number_in_file(const std::string& path) {
  std::array<char, 64> text{};
  return std::strtoull(config::read_small_file(path.c_str(), text).data(), nullptr, 10);
}

/// What differs between the two versions of cgroups.
struct Hierarchy {
  std::string_view controller;  // As /proc/self/cgroup has it.
  std::string_view type;        // As /proc/self/mountinfo has it.
  const char* limit_file;
  std::string_view anonymous;  // Lines of memory.stat.
  std::string_view shared;
};
constexpr Hierarchy kHierarchies[] = {
    {"::", " - cgroup2 ", "/memory.max", "anon ", "shmem "},
    {":memory:", " - cgroup ", "/memory.limit_in_bytes", "total_rss ", "total_shmem "}};

std::string_view word_at(std::string_view line, int index) {
  while (index-- > 0) line.remove_prefix(line.find(' ') + 1);
  return line.substr(0, line.find(' '));
}

std::optional<MemoryCharge> charge_in(const std::string& folder, const Hierarchy& hierarchy) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 60;  // Version 1 has a huge number where version 2 has "max".
  MemoryCharge charge = {number_in_file(folder + hierarchy.limit_file), 0, 0};
  if (charge.limit == 0 || charge.limit >= kNoLimit) return std::nullopt;
  config::each_line((folder + "/memory.stat").c_str(), [&](std::string_view line) {
    const uint64_t bytes = std::strtoull(word_at(line, 1).data(), nullptr, 10);
    if (line.starts_with(hierarchy.shared)) charge.shared = bytes;
    if (line.starts_with(hierarchy.shared) || line.starts_with(hierarchy.anonymous)) charge.unreclaimable += bytes;
  });
  return charge;
}

/// Calls visit(charge) for the process's cgroup and each one above it, as far as they are mounted and have a limit.
template <class Visit>
void each_limit(const Hierarchy& hierarchy, const Visit& visit) {
  std::string own;
  config::each_line("/proc/self/cgroup", [&](std::string_view line) {
    const size_t at = line.find(hierarchy.controller);
    if (at != std::string_view::npos && at == line.find(':')) own = line.substr(at + hierarchy.controller.size());
  });
  if (own.empty()) return;
  config::each_line("/proc/self/mountinfo", [&](std::string_view mount) {
    // A container has only its own part of the hierarchy mounted.
    const std::string_view root = word_at(mount, 3) != "/" ? word_at(mount, 3) : "";
    if (mount.find(hierarchy.type) == std::string_view::npos || !own.starts_with(root)) return;
    for (std::string below = own.substr(root.size());; below.resize(below.rfind('/'))) {
      if (const auto charge = charge_in(std::string(word_at(mount, 4)) + below, hierarchy)) visit(*charge);
      if (!below.starts_with('/')) break;
    }
  });
}

uint64_t bytes_of_traces_in(const std::string& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return 0;
  uint64_t bytes = 0;
  for (const std::string& name : config::names_in(folder)) {
    struct stat file {};
    if (name.ends_with(format::kSuffix) && fstatat(folder, name.c_str(), &file, 0) == 0) bytes += file.st_size;
  }
  close(folder);
  return bytes;
}

}  // namespace

uint64_t spare_address_space(uint64_t held) {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
  uint64_t pages = 0;
  with_spare_descriptors([&] { pages = number_in_file("/proc/self/statm"); });
  return share_of(limit.rlim_cur, pages * getpagesize(), held);
}

std::optional<MemoryCharge> MemoryCharge::of(int fd) {
  struct statfs system {};
  if (fstatfs(fd, &system) != 0 || (system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC)) return std::nullopt;
  std::optional<MemoryCharge> tightest;
  const auto room = [](const MemoryCharge& each) { return share_of(each.limit, each.unreclaimable, 0); };
  for (const Hierarchy& hierarchy : kHierarchies) {
    each_limit(hierarchy, [&](const MemoryCharge& charge) {
      if (!tightest || room(charge) < room(*tightest)) tightest = charge;
    });
  }
  return tightest;
}

uint64_t MemoryCharge::budget() const { return limit / kShareOfRoom; }

int64_t MemoryCharge::spare_in(const std::string& folder) const {
  // What exceeds the cgroup's shared memory was written by other cgroups.
  const uint64_t held = std::min(bytes_of_traces_in(folder), shared);
  return held > 2 * budget() ? -1 : static_cast<int64_t>(share_of(limit, unreclaimable, held));
}

}  // namespace rdmatrace::record
