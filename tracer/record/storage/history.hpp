// Keeps each QP's totals over time, so that rates and stalls are still known once the traffic has been overwritten.
//
// Time is cut into intervals of a tenth of a second. The first data-path call after an interval's end takes a sample
// before it adds to any counter, so whatever a sample finds was done within that interval, however late it is taken.
// An idle process needs no samples, and so there is no thread and no timer.
#pragma once

#include <deque>
#include <vector>

#include "tracer/format/history.hpp"
#include "tracer/record/storage/chunk_pool.hpp"

namespace rdmatrace::record {

/// Its callers hold the recorder's lock, except where a function says otherwise.
class History {
 public:
  using Index = uint32_t;

  History(TraceFile& file, ChunkPool& pool);

  /// The tick at which the current interval ends. Needs no lock.
  [[nodiscard]] uint64_t due() const { return due_.load(std::memory_order_relaxed); }
  /// Ends the interval that was `due`, and returns whether this caller did so and must now call sample(). Other threads
  /// go on at once: they all find the interval over at the same time, and would queue for the lock. Needs no lock.
  bool claim(uint64_t due, uint64_t now);
  void sample(uint64_t due, uint64_t now);

  /// Follows a queue from its making.
  Index add(const format::QueueSlot& slot);
  /// If the queue has carried nothing so far, its history begins now.
  void note_first_post(Index index);
  /// Frees the queue's slot, after moving its totals to the header.
  void remove(Index index, format::QueueSlot& slot);

 private:
  /// In tenths of a second. Each tier is a ring of its own, so the coarser it is, the further back it reaches.
  static constexpr std::array<uint64_t, 5> kPeriods = {1, 10, 100, 1200, 36000};

  struct Series {
    const format::QueueSlot* slot = nullptr;
    format::ObjectId object = 0;  // 0 if this is free.
    uint32_t tiers_written = 0;   // A bit for each.
    uint64_t began = 0;
    uint64_t last_moved = 0;
    format::TrafficTotals totals{};
    std::array<uint64_t, kPeriods.size()> unwritten_from{};  // By tier; 0 if nothing has moved since its last entry.
  };
  struct Tier {
    std::deque<format::ChunkHeader*> chunks;
    uint64_t next_chunk_index = 0;
    uint64_t due = 0;
  };

  void measure_clock();
  void update(Series& series, const format::TrafficTotals& totals, uint64_t until) const;
  void write(Series& series, size_t tier);
  format::ChunkHeader* chunk_with_room(size_t tier, size_t size);

  TraceFile& file_;
  ChunkPool& pool_;
  uint64_t first_ticks_;
  uint64_t tenth_ticks_ = 0;  // A tenth of a second.
  std::atomic<uint64_t> interval_ticks_ = 0;
  std::atomic<uint64_t> due_ = 0;
  uint64_t interval_began_ = 0;
  std::vector<Series> queues_;
  std::vector<Index> free_;
  Series all_qps_{.object = format::kAllQps};
  Series all_cqs_{.object = format::kAllCqs};
  std::array<Tier, kPeriods.size()> tiers_;
};

}  // namespace rdmatrace::record
