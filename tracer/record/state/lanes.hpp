// A queue's counters. They are exact, and cost no atomic operation while only one thread uses them: the first thread
// to use a lane owns its `own` half, and all others add atomically to its `shared` half.
#pragma once

#include "tracer/record/state/objects.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {

/// What requests add to a lane, by format::CounterIndex.
using Sums = std::array<uint64_t, 4>;

inline uint32_t owner_of(const Queue& queue, format::LaneIndex index) {
  return load_relaxed(queue.owners[index]) & ~kNeedsTimes;
}
inline bool owns(const Thread& thread, const Queue& queue, format::LaneIndex index) {
  return owner_of(queue, index) == thread.token;
}
/// Whether it owns the lane, and no other thread has used the queue.
inline bool owns_alone(const Thread& thread, const Queue& queue, format::LaneIndex index) {
  return load_relaxed(queue.owners[index]) == thread.token;
}

inline bool needs_times(const Queue& queue) { return (load_relaxed(queue.owners[0]) & kNeedsTimes) != 0; }
inline void set_needs_times(Queue& queue) {
  for (uint32_t& owner : queue.owners) __atomic_fetch_or(&owner, kNeedsTimes, __ATOMIC_RELAXED);
}

/// Makes the thread the lane's owner if it has none, and returns whether it did. Notes a second user of the queue.
[[gnu::cold]] inline bool take_or_share(const Thread& thread, Queue& queue, format::LaneIndex index) {
  uint32_t none = load_relaxed(queue.owners[index]) & kNeedsTimes;
  const bool is_taken = __atomic_compare_exchange_n(&queue.owners[index], &none, none | thread.token, false,
                                                    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  for (const format::LaneIndex lane : {format::kSends, format::kReceives, format::kSendsDone, format::kReceivesDone}) {
    if (owner_of(queue, lane) == 0 || owns(thread, queue, lane) || needs_times(queue)) continue;
    set_needs_times(queue);
    advance_epoch(thread.last_ticks);  // The first user's untimed posts must not be dated after their completions.
  }
  return is_taken;
}

class LaneUse {
 public:
  /// For a thread that owns() the lane. If it owns_alone(), the shared half is zero and need not be read.
  LaneUse(Queue& queue, format::LaneIndex index, bool is_alone = false)
      : lane_(queue.slot->lanes[index]), is_own_(true), is_alone_(is_alone) {}

  LaneUse(const Thread& thread, Queue& queue, format::LaneIndex index)
      : lane_(queue.slot->lanes[index]), is_own_(owns(thread, queue, index)) {
    if (!is_own_ && (owner_of(queue, index) == 0 || !needs_times(queue))) [[unlikely]] {
      is_own_ = take_or_share(thread, queue, index);
    }
  }

  [[nodiscard, gnu::always_inline]] uint64_t total(format::CounterIndex counter) const {
    return load_relaxed(lane_.own[counter]) + load_relaxed(lane_.shared[counter]);
  }

  [[gnu::always_inline]] void add(format::CounterIndex counter, uint64_t amount) const {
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
  [[nodiscard, gnu::always_inline]] uint64_t advance(format::CounterIndex counter, uint64_t amount) const {
    const uint64_t own = load_relaxed(lane_.own[counter]);
    if (!is_own_) [[unlikely]] {
      return amount != 0 ? own + __atomic_fetch_add(&lane_.shared[counter], amount, __ATOMIC_RELAXED) : total(counter);
    }
    if (__builtin_constant_p(amount) == 0 || amount != 0) store_relaxed(lane_.own[counter], own + amount);
    return is_alone_ ? own : own + load_relaxed(lane_.shared[counter]);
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
  bool is_alone_ = false;
};

/// The lane that a post adds to. The first post also marks the queue as in use.
[[gnu::always_inline]] inline LaneUse lane_for_post(const Thread& thread, Queue& queue, format::LaneIndex index) {
  if (owns(thread, queue, index)) [[likely]] {
    return {queue, index};
  }
  if (owner_of(queue, index) == 0) note_first_post(thread, queue, index);
  return {thread, queue, index};
}

}  // namespace rdmatrace::record
