// The mapped file: its header, and room for chunks up to the cap.
#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tracer/config/launcher.hpp"
#include "tracer/format/layout.hpp"
#include "tracer/record/runtime/clock.hpp"

namespace rdmatrace::record {

class TraceFile {
 public:
  /// Null, after a warning, if there can be no trace.
  static std::unique_ptr<TraceFile> create(const config::Launcher& launcher);

  [[nodiscard]] format::FileHeader& header() const { return *header_; }
  [[nodiscard]] format::CallCount* counts() const { return reinterpret_cast<format::CallCount*>(header_ + 1); }
  void set_flag(format::HeaderFlag flag) const { __atomic_fetch_or(&header_->flags, flag, __ATOMIC_RELAXED); }

  [[nodiscard]] size_t chunk_size() const { return chunk_size_; }
  /// How many chunks there can be, as far as is known now.
  [[nodiscard]] size_t capacity() const { return is_stunted_ ? (size_ - chunks_offset_) / chunk_size_ : capacity_; }
  [[nodiscard]] bool is_unlimited() const { return is_unlimited_; }

  /// A chunk that was never used, or null at the cap or when the file cannot grow.
  format::ChunkHeader* add_chunk();

  [[nodiscard]] uint32_t chunk_count() const { return chunk_count_; }
  /// For a new chunk, one call is much cheaper than a fault per page. It needs no lock.
  void fault_in(format::ChunkHeader* chunk) const;

  /// Ties ticks to the wall clock again, ever less often.
  void keep_time(uint64_t now) {
    if (is_anchor_due(now)) add_anchor();
  }
  [[nodiscard]] bool is_anchor_due(uint64_t now) const {
    return now >= next_anchor_ticks_.load(std::memory_order_relaxed);
  }

  /// In a forked child, which must not keep its parent's trace looking alive.
  void unmap();

 private:
  /// Returns 0 or an errno value.
  int extend(int fd, uint64_t size);
  void grow();
  void add_anchor();

  static constexpr size_t kMaxMappings = 256;

  std::string path_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  uint64_t min_free_ = 0;
  format::FileHeader* header_ = nullptr;
  std::array<std::span<std::byte>, kMaxMappings> mappings_;
  size_t mapping_count_ = 0;
  std::span<std::byte> unused_;
  uint64_t size_ = 0;
  uint64_t chunks_offset_ = 0;
  size_t chunk_size_ = 0;
  size_t capacity_ = 0;
  uint32_t chunk_count_ = 0;
  bool is_unlimited_ = false;
  bool is_stunted_ = false;
  RateLimit retries_{1, 10 * kSecondNs};
  std::atomic<uint64_t> next_anchor_ticks_ = 0;
};

}  // namespace rdmatrace::record
