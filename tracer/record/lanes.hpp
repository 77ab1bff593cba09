// Exact counters that cost no atomic operation while one thread uses them.
#pragma once

#include "tracer/record/objects.hpp"
#include "tracer/record/thread.hpp"

namespace rdmatrace::record {

/// What requests add to a lane, by format::CounterIndex.
using Sums = std::array<uint64_t, 4>;

class LaneUse {
 public:
  LaneUse(const Thread& thread, Object& queue, format::LaneIndex index) : lane_(queue.slot->lanes[index]) {
    uint32_t owner = load_relaxed(queue.owners[index]);
    if (owner == 0) [[unlikely]] {
      if (__atomic_compare_exchange_n(&queue.owners[index], &owner, thread.token, false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED))
        owner = thread.token;
    }
    is_own_ = owner == thread.token;
  }

  /// Threads that post at the very same time may see the same position. The totals stay exact.
  [[nodiscard]] uint64_t total(format::CounterIndex counter) const {
    return load_relaxed(lane_.own[counter]) + load_relaxed(lane_.shared[counter]);
  }

  void add(format::CounterIndex counter, uint64_t amount) const {
    if (is_own_) [[likely]] {
      add_alone(lane_.own[counter], amount);
    } else if (amount != 0) {
      add_shared(lane_.shared[counter], amount);
    }
  }

  void add(const Sums& sums) const {
    add(format::kCount, sums[format::kCount]);
    add(format::kSignalled, sums[format::kSignalled]);
    add(format::kMessages, sums[format::kMessages]);
    add(format::kBytes, sums[format::kBytes]);
  }

  void take_back(const Sums& sums) const { add({0 - sums[0], 0 - sums[1], 0 - sums[2], 0 - sums[3]}); }

  void stamp(format::Post& post) const {
    post.position = total(format::kCount);
    post.signalled = total(format::kSignalled);
    post.messages = total(format::kMessages);
  }

 private:
  format::Lane& lane_;
  bool is_own_;
};

}  // namespace rdmatrace::record
