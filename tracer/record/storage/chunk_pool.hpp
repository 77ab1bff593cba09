// Hands out the file's chunks, and once it is full chooses what to overwrite. Its callers hold the recorder's lock.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "tracer/record/storage/keeper.hpp"
#include "tracer/record/storage/trace_file.hpp"

namespace rdmatrace::record {

inline std::byte* body_of(format::ChunkHeader* chunk) { return reinterpret_cast<std::byte*>(chunk + 1); }

/// The longest record that any chunk can hold.
inline constexpr size_t kLongestRecord = format::kSmallestChunk - sizeof(format::ChunkHeader);

class ChunkPool {
 public:
  explicit ChunkPool(TraceFile& file);

  /// Adds a call record to the control stream, giving it the next serial. Returns that, or 0 if there was no room.
  uint64_t append_control(format::CallRecord& record, Milestone milestone);
  /// Adds a call record that is never overwritten, if there is room.
  bool append_fact(const format::CallRecord& record);

  /// Takes a stream's full chunk, if it has one, and gives it its next. Null if none can be spared.
  format::ChunkHeader* next_traffic(format::ChunkHeader* full, uint32_t stream, uint64_t stream_index, uint64_t now);
  /// Zeroed room in a chunk of Threads or Queues, or null.
  void* table_slot(format::ChunkKind kind, size_t size);

  /// Keeps a failure with what led to it. `serial` is its control record, or 0; `first_serial` the first that was
  /// nested in it; `own` the failing thread's current chunk.
  void keep_failure(const FailureKind& kind, uint64_t serial, uint64_t first_serial, const format::ChunkHeader* own,
                    bool has_evidence);
  [[nodiscard]] uint64_t next_serial() const { return serial_ + 1; }
  void forget(format::ObjectId id) { keeper_.forget(id); }

 private:
  struct Full {
    format::ChunkHeader* chunk;
    uint64_t last_ticks;
  };

  [[nodiscard]] size_t share(size_t eighths, size_t least) const {
    return std::max(file_.capacity() * eighths / 8, least);
  }
  [[nodiscard]] bool fits(const format::ChunkHeader* chunk, size_t size) const;
  static void append(format::ChunkHeader* chunk, const format::CallRecord& record);
  format::ChunkHeader* take(format::ChunkKind kind, uint64_t first_ticks);
  format::ChunkHeader* begin(format::ChunkHeader* chunk, format::ChunkKind kind, uint64_t first_ticks);
  void reclaim(format::ChunkKind wanted_for);
  bool overwrite_traffic();
  void sweep(std::deque<format::ChunkHeader*>& from);
  bool archive(const format::CallRecord& record, bool has_priority);

  TraceFile& file_;
  Incidents incidents_;
  Keeper keeper_{incidents_};
  uint64_t serial_ = 0;
  uint64_t sequence_ = 0;

  std::vector<format::ChunkHeader*> free_;
  format::ChunkHeader* spare_ = nullptr;  // Always at hand for the archive, which grows when nothing is free.
  std::deque<format::ChunkHeader*> control_;
  std::deque<format::ChunkHeader*> archive_;
  std::deque<Full> full_traffic_;
  std::deque<Full> held_traffic_;                   // Passed over for an incident's sake.
  std::vector<format::ChunkHeader*> open_traffic_;  // By stream.
  size_t open_traffic_count_ = 0;
  std::array<format::ChunkHeader*, 3> tables_{};  // The latest of Threads, Queues and Facts.
  std::array<size_t, 3> table_counts_{};
};

}  // namespace rdmatrace::record
