#include "tracer/config/store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <tuple>

#include "tracer/config/liveness.hpp"
#include "tracer/config/small_file.hpp"
#include "tracer/format/layout.hpp"

namespace rdmatrace::config {
namespace {

struct TraceFile {
  size_t run;
  std::string name;
  uint64_t bytes;
  int64_t written_ns;
  bool ours = false;
  bool live = false;
  bool healthy = false;
};

struct Run {
  std::string name;
  int64_t written_ns = 0;
  bool live = false;
  bool healthy = true;
};

class Store {
 public:
  explicit Store(int home) : home_(home) {
    for (std::string& name : names_in(home)) {
      runs_.push_back({std::move(name)});
      in_run(runs_.size() - 1, [&](int folder) { list(folder); });
    }
  }

  [[nodiscard]] uint64_t bytes() const { return bytes_; }

  /// Reads each header, and orders the traces by when they should go.
  void inspect() {
    for (TraceFile& trace : traces_) {
      in_run(trace.run, [&](int folder) { read_header(folder, trace); });
      if (!trace.ours) bytes_ -= trace.bytes;
      Run& run = runs_[trace.run];
      run.live = run.live || trace.live;
      run.healthy = run.healthy && (trace.healthy || !trace.ours);
      run.written_ns = std::max(run.written_ns, trace.written_ns);
    }
    std::erase_if(traces_, [](const TraceFile& trace) { return !trace.ours || trace.live; });
    const auto rank = [&](const TraceFile& trace) {
      const Run& run = runs_[trace.run];
      if (run.live) return std::tuple(true, !trace.healthy, trace.written_ns, trace.run);
      return std::tuple(false, !run.healthy, run.written_ns, trace.run);
    };
    std::sort(traces_.begin(), traces_.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  }

  std::vector<Removal> remove(const Retention& retention, uint64_t excess) {
    uint64_t finished = 0;
    for (const TraceFile& trace : traces_) finished += trace.bytes;
    std::vector<Removal> removals;
    for (const TraceFile& trace : traces_) {
      const Run& run = runs_[trace.run];
      const bool begun = !removals.empty() && removals.back().run == run.name;
      const bool enough = run.live ? finished <= retention.budget || retention.budget == 0 : excess == 0 && !begun;
      if (enough) break;
      bool removed = retention.dry_run;
      if (!removed) in_run(trace.run, [&](int folder) { removed = unlinkat(folder, trace.name.c_str(), 0) == 0; });
      if (!removed) continue;
      if (!retention.dry_run) unlinkat(home_, run.name.c_str(), AT_REMOVEDIR);
      if (!begun) removals.push_back({run.name, 0, 0});
      ++removals.back().traces;
      removals.back().bytes += trace.bytes;
      excess -= std::min(excess, trace.bytes);
      finished -= trace.bytes;
    }
    return removals;
  }

 private:
  template <class Work>
  void in_run(size_t run, const Work& work) const {
    const int folder = open_own_folder(home_, runs_[run].name.c_str());
    if (folder < 0) return;
    work(folder);
    close(folder);
  }

  void list(int folder) {
    for (std::string& name : names_in(folder)) {
      struct stat file {};
      if (!name.ends_with(format::kSuffix) || fstatat(folder, name.c_str(), &file, AT_SYMLINK_NOFOLLOW) != 0) continue;
      if (!S_ISREG(file.st_mode) || file.st_uid != geteuid()) continue;
      const int64_t written_ns = file.st_mtim.tv_sec * 1'000'000'000 + file.st_mtim.tv_nsec;
      traces_.push_back({runs_.size() - 1, std::move(name), static_cast<uint64_t>(file.st_size), written_ns});
      bytes_ += file.st_size;
    }
  }

  static void read_header(int folder, TraceFile& trace) {
    const int fd = openat(folder, trace.name.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0) return;
    format::FileHeader header{};
    trace.ours = read(fd, &header, sizeof header) == sizeof header && header.magic == format::kMagic &&
                 header.version <= format::kVersion;
    trace.live = trace.ours && is_running(header, fd);
    const bool ended_well = header.wait.present != 0
                                ? header.wait.status == 0
                                : header.ending.kind == format::EndKind::Exec ||
                                      (header.ending.kind == format::EndKind::Exit && header.ending.status == 0);
    trace.healthy = ended_well && (header.flags & format::kHadFailure) == 0;
    close(fd);
  }

  int home_;
  uint64_t bytes_ = 0;
  std::vector<Run> runs_;
  std::vector<TraceFile> traces_;
};

/// 9p passes on the type of its server's file system, so only the table of mounts gives it away.
bool is_on_9p(const char* path) {
  struct stat file {};
  if (stat(path, &file) != 0 || major(file.st_dev) != 0) return false;
  const std::string device = " 0:" + std::to_string(minor(file.st_dev)) + ' ';
  bool found = false;
  each_line("/proc/self/mountinfo", [&](std::string_view mount) {
    found = found || (mount.find(device) != std::string_view::npos && mount.find(" - 9p ") != std::string_view::npos);
  });
  return found;
}

uint64_t above(uint64_t value, uint64_t limit) { return value > limit ? value - limit : 0; }

}  // namespace

std::string home_folder(const std::string& chosen) {
  return chosen.empty() ? "/var/tmp/rdmatrace-" + std::to_string(geteuid()) : chosen;
}

int open_own_folder(int parent, const char* path) {
  const int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  struct stat folder {};
  if (fd < 0 || (fstat(fd, &folder) == 0 && folder.st_uid == geteuid() && (folder.st_mode & S_IWOTH) == 0)) return fd;
  close(fd);
  errno = EPERM;
  return -1;
}

std::vector<std::string> names_in(int folder) {
  // Not opendir, which would call the traced program's malloc.
  constexpr size_t kLengthAt = 16;
  constexpr size_t kNameAt = 19;
  std::vector<std::string> names;
  std::array<char, 4096> entries{};
  lseek(folder, 0, SEEK_SET);
  for (long size = 0; (size = syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
    uint16_t length = 0;
    for (long at = 0; at < size; at += length) {
      std::memcpy(&length, &entries[at + kLengthAt], sizeof length);
      const std::string_view name = &entries[at + kNameAt];
      if (name != "." && name != "..") names.emplace_back(name);
    }
  }
  return names;
}

bool is_on_network(const char* path) {
  constexpr uint32_t kTypes[] = {
      0x6969,      // NFS
      0x517b,      // SMB
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB2
      0x65735546,  // FUSE, and so virtiofs, GlusterFS and most object stores
      0x01021997,  // 9p
      0x00c36400,  // CephFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0xaad7aaea,  // PanFS
      0x18031977,  // WekaFS
      0x20030528,  // OrangeFS
      0x5346414f,  // AFS
      0x6b414653,  // kAFS
      0x01161970,  // GFS2
      0x7461636f,  // OCFS2
  };
  struct statfs system {};
  if (statfs(path, &system) != 0) return false;
  return std::count(std::begin(kTypes), std::end(kTypes), static_cast<uint32_t>(system.f_type)) != 0 || is_on_9p(path);
}

uint64_t free_bytes(int fd) {
  struct statfs system {};
  // A file system that reports no size, such as ramfs, has no floor to keep.
  if (fstatfs(fd, &system) != 0 || system.f_blocks == 0) return UINT64_MAX;
  return system.f_bavail * static_cast<uint64_t>(system.f_bsize);
}

std::vector<Removal> prune(int home, const Retention& retention) {
  Store store(home);
  const auto excess = [&] {
    return std::max(above(store.bytes(), retention.budget), above(retention.min_free, free_bytes(home)));
  };
  if (excess() == 0) return {};
  store.inspect();
  return store.remove(retention, excess());
}

}  // namespace rdmatrace::config
