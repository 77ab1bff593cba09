#include "tracer/config/liveness.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <string>

#include "tracer/config/small_file.hpp"

namespace rdmatrace::config {
namespace {

/// 0 if the process is gone, or only waits to be reaped.
uint64_t start_time_of(const std::string& pid) {
  std::array<char, 1024> buffer{};
  std::string_view stat = read_small_file(("/proc/" + pid + "/stat").c_str(), buffer);
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string_view::npos) return 0;
  stat.remove_prefix(name_end + 2);
  const bool zombie = stat.starts_with('Z') || stat.starts_with('X');
  constexpr int kState = 3;
  constexpr int kThreads = 20;
  constexpr int kStartTime = 22;
  for (int field = kState; field < kStartTime; ++field) {
    // A main thread that has left is a zombie while the others run on.
    if (field == kThreads && zombie && std::strtoul(stat.data(), nullptr, 10) <= 1) return 0;
    stat.remove_prefix(stat.find(' ') + 1);
  }
  return std::strtoull(stat.data(), nullptr, 10);
}

void stamp_machine(format::FileHeader& header) {
  read_small_file("/proc/sys/kernel/random/boot_id", header.boot_id);
  struct stat name_space {};
  header.pid_namespace = stat("/proc/self/ns/pid", &name_space) == 0 ? name_space.st_ino : 0;
}

struct flock first_byte(short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = 0, .l_len = 1, .l_pid = 0};
}

}  // namespace

void stamp_identity(format::FileHeader& header) {
  header.pid = getpid();
  header.start_time = start_time_of("self");
  stamp_machine(header);
}

void mark_in_use(int fd) {
  struct flock lock = first_byte(F_WRLCK);
  fcntl(fd, F_OFD_SETLK, &lock);
}

bool is_running(const format::FileHeader& header, int fd) {
  if ((header.flags & format::kPacked) != 0 || header.ending.kind != format::EndKind::None || header.wait.present != 0)
    return false;
  format::FileHeader here{};
  stamp_machine(here);
  if (here.boot_id != header.boot_id) return false;
  struct flock lock = first_byte(F_RDLCK);
  if (fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) return true;
  // An overlay file system drops the lock with the descriptor.
  return is_visible_here(header);
}

bool is_visible_here(const format::FileHeader& header) {
  format::FileHeader here{};
  stamp_machine(here);
  return here.boot_id == header.boot_id && here.pid_namespace == header.pid_namespace && header.start_time != 0 &&
         start_time_of(std::to_string(header.pid)) == header.start_time;
}

}  // namespace rdmatrace::config
