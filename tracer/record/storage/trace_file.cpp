#include "tracer/record/storage/trace_file.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tracer/api/calls.hpp"
#include "tracer/config/liveness.hpp"
#include "tracer/config/store.hpp"
#include "tracer/record/runtime/atomics.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/runtime/system_calls.hpp"
#include "tracer/record/storage/placement.hpp"
#include "tracer/record/storage/room.hpp"

namespace rdmatrace::record {
namespace {

/// Sizes are multiples of this, which is a multiple of every page size and chunk size.
constexpr uint64_t kGrain = 64 << 10;
constexpr uint64_t kFirstSize = 512 << 10;
constexpr uint64_t kLeastSize = 128 << 10;
/// Reserving more at once would stall the thread that asks.
constexpr uint64_t kUsualStep = 2 << 20;
constexpr uint64_t kAheadOfUnlimited = 256 << 20;

uint64_t file_size_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

int write_all(int fd, std::span<const std::byte> bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written <= 0) return written < 0 ? errno : ENOSPC;
    bytes = bytes.subspan(written);
    offset += written;
  }
  return 0;
}

/// Allocates the disk blocks now, since a store to a mapped page that has none raises SIGBUS once the disk is full.
int reserve_disk(int fd, uint64_t from, uint64_t to) {
  if (fallocate(fd, 0, static_cast<off_t>(from), static_cast<off_t>(to - from)) == 0) return 0;
  if (errno != EOPNOTSUPP) return errno;
  const std::vector<std::byte> zeros(kGrain);
  int error = 0;
  for (uint64_t at = lseek(fd, 0, SEEK_END); at < to && error == 0; at += kGrain) {
    error = write_all(fd, std::span(zeros).first(std::min(kGrain, to - at)), at);
  }
  return error;
}

bool reads_zero(int fd, uint64_t offset) {
  uint32_t word = 0;
  return pread(fd, &word, sizeof word, static_cast<off_t>(offset)) >= 0 && word == 0;
}

/// Btrfs otherwise needs new blocks for each page that is written again, and has none once the disk is full.
void ask_for_writes_in_place(int fd) {
  int flags = 0;
  if (ioctl(fd, FS_IOC_GETFLAGS, &flags) != 0) return;
  flags |= FS_NOCOW_FL;
  ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

/// Kernels before 5.14 refuse this, and then each page faults when it is first written.
bool populate(void* start, size_t size) {
  constexpr int kPopulateWrite = 23;
  return madvise(start, size, kPopulateWrite) == 0;
}

/// The header, the counts and the schema.
std::vector<std::byte> preamble(format::FileHeader& header, uint32_t chunk_size) {
  header.magic = format::kMagic;
  header.version = format::kVersion;
  header.flags = format::kDefinedFieldsOnly | format::kCountsAccepted |
                 (environment().settings.control_only ? format::kControlOnly : 0U) |
                 (geteuid() != environment().loaded_uid ? format::kChangedUser : 0U);
  header.counts_offset = sizeof header;
  header.call_count = api::kCallCount;
  header.schema_offset = header.counts_offset + api::kCallCount * sizeof(format::CallCount);
  std::vector<std::byte> bytes;
  for (size_t room = kGrain; header.schema_size == 0 && room <= format::kMaxSchemaBytes; room *= 2) {
    bytes.resize(header.schema_offset + room);
    header.schema_size = api::write_schema(std::span(bytes).subspan(header.schema_offset));
  }
  bytes.resize(header.schema_offset + header.schema_size);
  header.chunk_size = chunk_size;
  header.chunks_offset = (bytes.size() + chunk_size - 1) / chunk_size * chunk_size;
  config::stamp_identity(header);
  gethostname(header.host.data(), header.host.size() - 1);
  header.first = environment().loaded;
  header.latest[0] = take_anchor();
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

}  // namespace

std::unique_ptr<TraceFile> TraceFile::create(const config::Launcher& launcher) {
  // Growing past the limit would raise SIGXFSZ.
  const uint64_t wanted = std::min(environment().settings.size, file_size_limit());
  const uint64_t cap = std::min(wanted, uint64_t{1} << 46) / kGrain * kGrain;
  if (cap < kLeastSize) {
    warn("not tracing: the limit on file size (ulimit -f) is below 128 KiB");
    return nullptr;
  }
  auto file = std::make_unique<TraceFile>();
  file->is_unlimited_ = wanted == config::kUnlimited;
  file->chunk_size_ = std::clamp<uint64_t>(std::bit_floor(cap / 256), format::kSmallestChunk, format::kLargestChunk);
  format::FileHeader header{};
  const std::vector<std::byte> first_bytes = preamble(header, file->chunk_size_);
  if (header.schema_size == 0 || header.chunks_offset + kGrain / 2 > std::min(cap, kFirstSize)) {
    warn("not tracing: the table of calls does not fit in the trace");
    return nullptr;
  }
  file->chunks_offset_ = header.chunks_offset;
  file->chunks_at_cap_ = (cap - header.chunks_offset) / file->chunk_size_;

  const bool reserves = environment().settings.reserve;
  const uint64_t size = std::min(cap, kFirstSize);
  const Placement placed = place_trace(header.host.data(), launcher, size, reserves ? cap : size);
  if (placed.fd < 0) return nullptr;
  file->path_ = placed.path;
  config::mark_in_use(placed.fd);
  ask_for_writes_in_place(placed.fd);
  int error = write_all(placed.fd, first_bytes, 0);
  if (error == 0) error = file->extend(placed.fd, size);
  file->min_free_ = placed.min_free;
  const int reserve_error = error == 0 && reserves ? file->reserve_whole(placed.fd, cap) : 0;
  struct stat status {};
  fstat(placed.fd, &status);
  close(placed.fd);
  if (error != 0) {
    unlink(placed.path.c_str());
    warn("not tracing: cannot write " + placed.path + ": " + error_text(error));
    return nullptr;
  }
  file->device_ = status.st_dev;
  file->inode_ = status.st_ino;
  file->header_ = reinterpret_cast<format::FileHeader*>(file->mappings_[0].data());
  file->unused_ = file->mappings_[0].subspan(header.chunks_offset);
  file->add_anchor();
  if (reserve_error != 0) file->warn_about_size(reserve_error);
  return file;
}

int TraceFile::extend(int fd, uint64_t size) {
  if (size > file_size_limit()) return EFBIG;
  const size_t count = mappings().size();
  if (count == kMaxMappings) return ENOMEM;
  const uint64_t added = size - size_;
  if (size_ != 0 && added > spare_memory(fd)) return ENOMEM;
  const uint64_t free = config::free_bytes(fd);
  if (free < added || free - added < min_free_) return ENOSPC;
  if (const int error = reserve_disk(fd, size_, size)) return error;
  void* pages = mmap(nullptr, added, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(size_));
  if (pages == MAP_FAILED) return errno;
  // After mlockall(MCL_FUTURE), the pages would use up the limit that the program needs for its registrations.
  munlock(pages, added);
  mappings_[count] = {static_cast<std::byte*>(pages), added};
  size_ = size;
  mapping_count_.store(count + 1, std::memory_order_release);
  mapped_chunks_.store((size - chunks_offset_) / chunk_size_, std::memory_order_release);
  return 0;
}

uint64_t TraceFile::spare_memory(int fd) const {
  const std::optional<MemoryCharge> charge = MemoryCharge::of(fd);
  const int64_t spare = charge ? charge->spare_in(path_.substr(0, path_.rfind('/'))) : INT64_MAX;
  return std::min<uint64_t>(std::max<int64_t>(spare, 0), spare_address_space(size_));
}

/// Where there is no room for all, takes what it can get.
int TraceFile::extend_towards(int fd, uint64_t size) {
  const int error = size_ < size ? extend(fd, size) : 0;
  while (error != 0 && (size = size / 2 / kGrain * kGrain) > size_) extend(fd, size);
  return error;
}

/// The file never grows afterwards.
int TraceFile::reserve_whole(int fd, uint64_t cap) {
  const int error = extend_towards(fd, cap);
  chunks_at_cap_ = mapped_chunks();
  for (const Mapping mapping : mappings()) {
    if (populate(mapping.data(), mapping.size())) continue;
    for (size_t at = 0; at < mapping.size(); at += kPageBytes) is_writable(&mapping[at]);
  }
  return error;
}

void TraceFile::warn_about_size(int error) const {
  const std::string why = error == ENOMEM ? "the program may need the memory that its limits leave" : error_text(error);
  warn(path_ + " cannot grow (" + why + "), so it keeps only the latest " + std::to_string(size_ >> 10) + " KiB");
  set_flag(format::kCouldNotGrow);
}

[[gnu::hot]] bool TraceFile::is_low() const {
  constexpr size_t kMostPerCall = 2;  // The chunks that one holder of the recorder's lock may need.
  return mapped_chunks() < std::min(chunk_count() + kMostPerCall, chunks_at_cap_);
}

[[gnu::hot]] void TraceFile::grow_if_needed() {
  if (!is_low() || (!can_grow_.load(std::memory_order_relaxed) && !retries_.allow())) return;
  if (!growth_.lock()) {
    // The disk has stalled the thread that is growing the file. Until it is done, the file wraps at its present size.
    can_grow_.store(false, std::memory_order_relaxed);
    return;
  }
  if (is_low()) grow();
  growth_.unlock();
}

/// We hold no descriptor, so the file is opened by name. It must still be the same file, and not truncated. If it is
/// truncated just before we extend it, no store will fault, and only the zeros in place of our chunks tell.
template <class Extend>
int TraceFile::with_file(const Extend& extend_file) {
  int error = ENOMEM;
  with_spare_descriptors([&] {
    const uint32_t chunks = chunk_count_.load(std::memory_order_acquire);  // Pairs with add_chunk().
    const int fd = open(path_.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status {};
    error = fd < 0 || fstat(fd, &status) != 0 ? errno : 0;
    if (error == 0 && (status.st_dev != device_ || status.st_ino != inode_)) error = ENOENT;
    if (error == 0) {
      const bool is_short = static_cast<uint64_t>(status.st_size) < size_;
      if (!is_short) error = extend_file(fd);
      if (is_short || (chunks != 0 && reads_zero(fd, chunks_offset_ + (chunks - 1) * chunk_size_)))
        was_truncated_.store(true, std::memory_order_relaxed);
    }
    if (fd >= 0) close(fd);
  });
  return error;
}

void TraceFile::reserve_rest() {
  on_private_stack([&] {
    if (!growth_.lock()) return;
    // Measured from what is in use, so that a program that changes its user again and again does not add to it.
    const uint64_t ahead = chunk_count() * chunk_size_ + kAheadOfUnlimited;
    const uint64_t size = is_unlimited_ ? ahead / kUsualStep * kUsualStep : size_at_cap();
    if (size_ < size) with_file([&](int fd) { return extend_towards(fd, size); });
    growth_.unlock();
  });
}

void TraceFile::grow() {
  const uint64_t step = std::max(std::min(size_, kUsualStep), size_ / 16 / kGrain * kGrain);
  const int error = with_file([&](int fd) { return extend(fd, std::min(size_ + step, size_at_cap())); });
  if (error != 0) on_private_stack([&] { warn_about_size(error); });
  can_grow_.store(error == 0, std::memory_order_relaxed);
  if (error != 0) retries_.allow();  // The next try is in ten seconds.
}

format::ChunkHeader* TraceFile::add_chunk() {
  const uint32_t count = chunk_count();
  if (count == mapped_chunks()) return nullptr;
  if (unused_.empty()) unused_ = mappings_[next_mapping_++];
  auto* chunk = reinterpret_cast<format::ChunkHeader*>(unused_.data());
  unused_ = unused_.subspan(chunk_size_);
  chunk->magic = format::kChunkMagic;
  chunk_count_.store(count + 1, std::memory_order_release);
  store_release(header_->chunk_count, count + 1);
  return chunk;
}

void TraceFile::add_anchor() {
  const format::Anchor now = take_anchor();
  const format::Anchor& first = environment().loaded;
  const uint32_t index = (load_relaxed(header_->latest_index) + 1) % 2;
  header_->latest[index] = now;
  store_release(header_->latest_index, index);
  const auto elapsed_ns = static_cast<uint64_t>(std::max<int64_t>(now.monotonic_ns - first.monotonic_ns, 1));
  ticks_per_second_ = static_cast<uint64_t>(__uint128_t{now.ticks - first.ticks} * kSecondNs / elapsed_ns);
  next_anchor_ticks_ = now.ticks + std::min(now.ticks - first.ticks, ticks_per_second_);
}

bool TraceFile::contains(const void* address) const {
  return std::ranges::any_of(mappings(), [&](Mapping mapping) {
    return address >= mapping.data() && address < mapping.data() + mapping.size();
  });
}

bool TraceFile::detach() const {
  // The header's page may be the only one that is left, or may be gone too.
  try_set_bits(&header_->flags, format::kStopped);
  return std::ranges::all_of(mappings(), [](Mapping mapping) {
    constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(mapping.data(), mapping.size(), PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED;
  });
}

void TraceFile::unmap() const {
  for (const Mapping mapping : mappings()) munmap(mapping.data(), mapping.size());
}

}  // namespace rdmatrace::record
