// The mapped file: its header, and room for chunks up to the cap.
#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <string>

#include "tracer/config/launcher.hpp"
#include "tracer/format/layout.hpp"
#include "tracer/record/runtime/clock.hpp"
#include "tracer/record/runtime/mutex.hpp"

namespace rdmatrace::record {

class TraceFile {
 public:
  /// Null, after a warning, if there can be no trace.
  static std::unique_ptr<TraceFile> create(const config::Launcher& launcher);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] format::FileHeader& header() const { return *header_; }
  [[nodiscard]] format::CallCount* counts() const { return reinterpret_cast<format::CallCount*>(header_ + 1); }
  void set_flag(format::HeaderFlag flag) const { __atomic_fetch_or(&header_->flags, flag, __ATOMIC_RELAXED); }

  [[nodiscard]] size_t chunk_size() const { return chunk_size_; }
  /// How many chunks the file can have: those up to the cap or, while it cannot grow, those that it has.
  [[nodiscard]] size_t capacity() const {
    return can_grow_.load(std::memory_order_relaxed) ? chunks_at_cap_ : mapped_chunks();
  }
  [[nodiscard]] bool is_unlimited() const { return is_unlimited_; }

  /// Makes the file larger if it is about to run out of unused chunks. A disk may take seconds over that, so the
  /// caller must not hold the recorder's lock.
  void grow_if_needed();
  /// Whether grow_if_needed() has work that is worth waiting for.
  [[nodiscard]] bool needs_growth() const { return is_low() && can_grow_.load(std::memory_order_relaxed); }
  /// Whether an attempt to grow it has found that someone else has cut it short.
  [[nodiscard]] bool was_truncated() const { return was_truncated_.load(std::memory_order_relaxed); }

  /// Grows the file to its cap now, or as far as there is room, for a process that will not be able to open it again.
  void reserve_rest();

  /// A chunk that was never used, or null if the file has none. Needs the recorder's lock.
  format::ChunkHeader* add_chunk();
  [[nodiscard]] uint32_t chunk_count() const { return chunk_count_.load(std::memory_order_relaxed); }

  /// Ties ticks to the wall clock again if that is due, which is about once a second. Needs the recorder's lock.
  void keep_time(uint64_t now) {
    if (now >= next_anchor_ticks_) add_anchor();
  }
  /// As measured up to the latest anchor. Needs the recorder's lock.
  [[nodiscard]] uint64_t ticks_per_second() const { return ticks_per_second_; }

  [[nodiscard]] bool contains(const void* address) const;
  /// Puts anonymous memory in the file's place, so that stores which are under way in any thread cannot fault.
  /// Returns whether that worked. May be called from a signal handler.
  [[nodiscard]] bool detach() const;
  /// In a forked child, which must not keep its parent's trace looking alive.
  void unmap() const;

 private:
  using Mapping = std::span<std::byte>;

  [[nodiscard]] std::span<const Mapping> mappings() const {
    return std::span(mappings_).first(mapping_count_.load(std::memory_order_acquire));
  }
  [[nodiscard]] size_t mapped_chunks() const { return mapped_chunks_.load(std::memory_order_acquire); }
  [[nodiscard]] bool is_low() const;
  // These return 0 or an errno value.
  int extend(int fd, uint64_t size);
  int extend_towards(int fd, uint64_t size);
  int reserve_whole(int fd, uint64_t cap);
  template <class Extend>
  int with_file(const Extend& extend_file);
  [[nodiscard]] uint64_t size_at_cap() const { return chunks_offset_ + chunks_at_cap_ * chunk_size_; }
  [[nodiscard]] uint64_t spare_memory(int fd) const;
  void grow();
  void warn_about_size(int error) const;
  void add_anchor();

  static constexpr size_t kMaxMappings = 256;

  std::string path_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  uint64_t min_free_ = 0;
  format::FileHeader* header_ = nullptr;
  uint64_t chunks_offset_ = 0;
  size_t chunk_size_ = 0;
  size_t chunks_at_cap_ = 0;
  bool is_unlimited_ = false;

  // Changed under `growth_`. The releases of the two counts publish a new mapping.
  Mutex growth_;
  uint64_t size_ = 0;
  std::array<Mapping, kMaxMappings> mappings_;
  std::atomic<size_t> mapping_count_ = 0;
  std::atomic<size_t> mapped_chunks_ = 0;
  std::atomic<bool> can_grow_ = true;
  std::atomic<bool> was_truncated_ = false;
  RateLimit<1, 10 * kSecondNs> retries_;

  // Changed under the recorder's lock.
  Mapping unused_;
  size_t next_mapping_ = 1;
  std::atomic<uint32_t> chunk_count_ = 0;
  uint64_t next_anchor_ticks_ = 0;
  uint64_t ticks_per_second_ = 0;
};

}  // namespace rdmatrace::record
