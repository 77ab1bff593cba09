// A queue's counters. They are exact, and cost no atomic operation while only one thread uses them: the first thread
// to use a lane owns its `own` half, and all others add atomically to its `shared` half.
#pragma once

#include "tracer/record/state/objects.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {

/// What requests add to a lane, by format::CounterIndex.
using Sums = std::array<uint64_t, 4>;

inline bool owns(const Thread& thread, const Queue& queue, format::LaneIndex index) {
  return load_relaxed(queue.owners[index]) == thread.token;
}

class LaneUse {
 public:
  /// For a thread that owns() the lane.
  LaneUse(Queue& queue, format::LaneIndex index) : lane_(queue.slot->lanes[index]), is_own_(true) {}

  LaneUse(const Thread& thread, Queue& queue, format::LaneIndex index) : lane_(queue.slot->lanes[index]) {
    uint32_t owner = load_relaxed(queue.owners[index]);
    if (owner == 0) [[unlikely]] {
      if (__atomic_compare_exchange_n(&queue.owners[index], &owner, thread.token, false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED))
        owner = thread.token;
    }
    is_own_ = owner == thread.token;
  }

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

  [[gnu::always_inline]] void add(const Sums& sums) const {
    add(format::kCount, sums[format::kCount]);
    add(format::kSignalled, sums[format::kSignalled]);
    add(format::kMessages, sums[format::kMessages]);
    add(format::kBytes, sums[format::kBytes]);
  }

  void take_back(const Sums& sums) const { add({0 - sums[0], 0 - sums[1], 0 - sums[2], 0 - sums[3]}); }

  /// Adds, and returns the total before. The owner and another thread may get the same one, but the sum stays exact.
  [[nodiscard]] uint64_t advance(format::CounterIndex counter, uint64_t amount) const {
    const uint64_t own = load_relaxed(lane_.own[counter]);
    if (!is_own_) [[unlikely]] {
      return amount != 0 ? own + __atomic_fetch_add(&lane_.shared[counter], amount, __ATOMIC_RELAXED) : total(counter);
    }
    store_relaxed(lane_.own[counter], own + amount);
    return own + load_relaxed(lane_.shared[counter]);
  }

  /// Gives a post its count and its positions, and adds it.
  [[gnu::always_inline]] void place(format::Post& post, const Sums& sums) const {
    post.count = sums[format::kCount];
    post.position = advance(format::kCount, sums[format::kCount]);
    post.signalled = advance(format::kSignalled, sums[format::kSignalled]);
    post.messages = advance(format::kMessages, sums[format::kMessages]);
    add(format::kBytes, sums[format::kBytes]);
  }

 private:
  format::Lane& lane_;
  bool is_own_;
};

/// The lane that a post adds to. The first post also marks the queue as in use.
[[gnu::always_inline]] inline LaneUse lane_for_post(const Thread& thread, Queue& queue, format::LaneIndex index) {
  if (owns(thread, queue, index)) [[likely]] {
    return {queue, index};
  }
  if (load_relaxed(queue.owners[index]) == 0) note_first_post(thread, queue);
  return {thread, queue, index};
}

}  // namespace rdmatrace::record
