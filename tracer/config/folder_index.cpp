// The index file: a checksum, and then for each run a RunEntry, its name, and a TraceEntry and a name for each trace.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <unordered_map>

#include "tracer/config/inventory.hpp"

namespace rdmatrace::config {
namespace {

/// No run's name starts with a dot.
constexpr const char* kIndexName = ".index";
/// A folder with no more runs and traces than this is read whole by each process.
constexpr size_t kSmallFolder = 128;
constexpr off_t kLargestIndex = 64 << 20;

struct RunEntry {
  uint32_t trace_count;
  uint16_t name_size;
  uint16_t is_listed;
};

struct TraceEntry {
  uint64_t bytes;
  int64_t written_ns;
  uint32_t name_size;
  uint32_t state;
};

size_t checksum(std::string_view entries) { return std::hash<std::string_view>{}(entries); }

template <class Entry>
void put(std::string& index, const Entry& entry, const std::string& name) {
  index.append(reinterpret_cast<const char*>(&entry), sizeof entry).append(name);
}

template <class Entry>
bool take(std::string_view& index, Entry& entry, std::string_view& name) {
  if (index.size() < sizeof entry) return false;
  std::memcpy(&entry, index.data(), sizeof entry);
  name = index.substr(sizeof entry, entry.name_size);
  index.remove_prefix(sizeof entry + name.size());
  return name.size() == entry.name_size && name.find('/') == std::string_view::npos;
}

void apply(std::string_view index, std::vector<StoredRun>& runs) {
  std::unordered_map<std::string_view, StoredRun*> by_name(runs.size());
  for (StoredRun& run : runs) by_name.emplace(run.name, &run);
  RunEntry run{};
  TraceEntry trace{};
  for (std::string_view name; take(index, run, name);) {
    const auto found = by_name.find(name);
    StoredRun* stored = found != by_name.end() ? found->second : nullptr;
    for (uint32_t i = 0; i < run.trace_count; ++i) {
      if (!take(index, trace, name)) return;
      if (stored != nullptr)
        stored->traces.push_back(
            {std::string(name), trace.bytes, trace.written_ns, static_cast<TraceState>(trace.state)});
    }
    if (stored != nullptr) stored->is_listed = run.is_listed != 0;
  }
}

}  // namespace

void FolderIndex::open_and_lock(int flags) {
  fd_ = openat(home_, kIndexName, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0600);
  is_locked_ = fd_ >= 0 && flock(fd_, LOCK_EX | LOCK_NB) == 0;
}

FolderIndex::FolderIndex(int home, std::vector<StoredRun>& runs) : home_(home) {
  open_and_lock(0);
  struct stat file {};
  size_t expected = 0;
  if (fd_ < 0 || fstat(fd_, &file) != 0 || file.st_uid != geteuid() || file.st_size > kLargestIndex) return;
  std::string bytes(file.st_size, '\0');
  if (bytes.size() < sizeof expected || pread(fd_, bytes.data(), bytes.size(), 0) != file.st_size) return;
  std::memcpy(&expected, bytes.data(), sizeof expected);
  // The index is rewritten in place, so a kill or a writer at work leaves it torn.
  const std::string_view entries = std::string_view(bytes).substr(sizeof expected);
  if (checksum(entries) == expected) apply(entries, runs);
}

FolderIndex::~FolderIndex() {
  // Closing would not release the lock if another thread has forked meanwhile.
  if (is_locked_) flock(fd_, LOCK_UN);
  if (fd_ >= 0) close(fd_);
}

void FolderIndex::save(const std::vector<StoredRun>& runs) {
  size_t count = runs.size();
  for (const StoredRun& run : runs) count += run.traces.size();
  if (count <= kSmallFolder) {
    if (is_locked_) remove();
    return;
  }
  if (fd_ < 0) open_and_lock(O_CREAT);
  if (!is_locked_) return;

  std::string bytes(sizeof(size_t), '\0');
  bytes.reserve(count * 64);
  for (const StoredRun& run : runs) {
    put(bytes,
        RunEntry{static_cast<uint32_t>(run.traces.size()), static_cast<uint16_t>(run.name.size()), run.is_listed},
        run.name);
    for (const StoredTrace& trace : run.traces) {
      put(bytes,
          TraceEntry{trace.bytes, trace.written_ns, static_cast<uint32_t>(trace.name.size()),
                     static_cast<uint32_t>(trace.state)},
          trace.name);
    }
  }
  const size_t sum = checksum(std::string_view(bytes).substr(sizeof sum));
  std::memcpy(bytes.data(), &sum, sizeof sum);
  // Writing past the limit on file size would raise SIGXFSZ.
  rlimit limit{};
  const bool is_allowed = getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() <= limit.rlim_cur;
  if (!is_allowed || pwrite(fd_, bytes.data(), bytes.size(), 0) < 0 ||
      ftruncate(fd_, static_cast<off_t>(bytes.size())) != 0)
    remove();
}

void FolderIndex::remove() const { unlinkat(home_, kIndexName, 0); }

}  // namespace rdmatrace::config
