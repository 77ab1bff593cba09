// What the fast paths share. They serve the usual calls, and are inlined into the hooks. They have no loop and call
// nothing of ours, so that their values stay in registers; anything else goes to the general functions of verbs.hpp.
// Each is compiled twice: for a flood, and for a thread that times each call.
#pragma once

#include "tracer/record/calls/verbs.hpp"
#include "tracer/record/state/lanes.hpp"

namespace rdmatrace::record {

/// The calling thread's state, if it is in a flood and may go without the clock.
inline Thread* flooding_thread() {
  Thread* thread = idle_self;
  if (thread == nullptr) [[unlikely]] {
    return nullptr;
  }
  return __builtin_expect(static_cast<long>(thread->may_skip_clock()), 1) != 0 ? thread : nullptr;
}

/// The calling thread's state, if it times each call.
inline Thread* timing_thread() {
  Thread* thread = idle_thread();
  if (thread == nullptr || thread->is_in_flood() || thread->shared_counts != nullptr) [[unlikely]] {
    return nullptr;
  }
  return thread;
}

/// Whether the call that returns here may be that of an inline function of verbs.h which was not inlined. Finding the
/// program's line then takes a frame pointer.
[[gnu::always_inline]] inline bool may_return_to_wrapper([[maybe_unused]] const void* return_address) {
#if defined(__x86_64__)
  uint16_t call = 0;
  std::memcpy(&call, static_cast<const std::byte*>(return_address) - sizeof call, sizeof call);
  constexpr uint16_t kCallThroughRegister = 0xd0ff;
  return __builtin_expect(static_cast<long>((call & 0xf8ff) == kCallThroughRegister), 0) != 0;
#else
  return false;
#endif
}

/// Whether the thread may count on this lane of the queue from a fast path.
template <bool InFlood>
[[gnu::always_inline]] inline bool is_own(const Thread& thread, const Queue& queue, format::LaneIndex lane) {
  return InFlood ? owns_alone(thread, queue, lane) : owns(thread, queue, lane);
}

using UnalignedWord [[gnu::aligned(4)]] = uint64_t;

/// Writes a record's Head in two stores.
template <class Record>
[[gnu::always_inline]] inline void put_head(Record& record, uint8_t type, uint8_t flags, const ObjectId& object,
                                            uint64_t ticks_and_site) {
  const uint32_t first = sizeof(Record) | type << 16 | flags << 24;
  auto* words = reinterpret_cast<UnalignedWord*>(&record);
  words[0] = first | uint64_t{load_relaxed(object)} << 32;
  words[1] = ticks_and_site;
}

/// Claims the thread, counts the call and starts its record. If that would take more than a few instructions, it does
/// none of this and returns null.
template <bool InFlood, class Record>
[[gnu::always_inline]] inline Record* try_begin(Thread& thread, format::Verb verb, uint8_t type, uint8_t flags,
                                                const ObjectId& object, uint64_t site) {
  static_assert(sizeof(Record) < kShortRecord / 2);
  claim_thread();
  if (!InFlood) thread.last_ticks = ticks();
  std::byte* const at = thread.cursor;
  const uint64_t site_offset = site - thread.base_site;
  const uint64_t offset = InFlood ? 0 : thread.last_ticks - thread.base_ticks;
  if (at >= thread.limit || (site_offset | offset) > UINT32_MAX) [[unlikely]] {
    leave_recorder(&thread);
    return nullptr;
  }
  if (at == nullptr) __builtin_unreachable();
  put_head(*reinterpret_cast<Record*>(at), type, InFlood ? flags | format::kUntimed : flags, object,
           (InFlood ? thread.last_offset : offset) | site_offset << 32);
  // publish() fetches one line for each record, and so would skip some. In a flood, that does no harm.
  if (!InFlood && sizeof(Record) > arena::kCacheLine) __builtin_prefetch(at + kPrefetchBytes + arena::kCacheLine, 1);
  thread.count_in_slot(verb);
  return reinterpret_cast<Record*>(at);
}

template <class Record>
struct OpenRecord {
  Thread* thread = nullptr;
  Record* record = nullptr;
  Queue* qp = nullptr;  // Of a BuiltRecord.
};

/// What a fast path needs of its thread, besides that it is of this process.
enum class Needs { Nothing, Flood, Timing };

/// The calling thread's last record, if that is of this QP or CQ and is still open. Such a thread has a slot.
/// The thread is not claimed: if a signal handler records calls meanwhile, the record is only no longer the last.
template <class Record, Needs Mode = Needs::Nothing>
[[gnu::always_inline]] inline OpenRecord<Record> open_record_of(const void* handle) {
  Thread* thread = idle_self;
  if (thread == nullptr) [[unlikely]] {
    return {};
  }
  std::byte* const end = thread->cursor;
  Queue* const qp = thread->open_queue;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  // One branch for all the tests is measurably cheaper than one for each.
  uint64_t differences = reinterpret_cast<uintptr_t>(thread->open_handle) ^ reinterpret_cast<uintptr_t>(handle);
  differences |=
      Mode == Needs::Flood ? thread->flood_epoch ^ process_epoch() : thread->generation ^ process_generation();
  if (Mode == Needs::Timing) differences |= thread->flood_epoch ^ kNoFlood;
  if (differences != 0) [[unlikely]] {
    return {};
  }
  return {thread, reinterpret_cast<Record*>(end) - 1, qp};
}

/// Counts an untimed call that has returned, and says whether it is the one that reads the clock.
inline bool is_due_for_stamp(Thread& thread) {
  // A processor would mispredict each stamp, since it does not remember the branches of eight calls. So each call first
  // takes a branch from a cycle in which any three in a row tell the place (a de Bruijn sequence).
  constexpr uint32_t kCycle = 0b11010001;
  static_assert(kUntimedCalls == 7);
  const auto left = static_cast<uint32_t>(thread.untimed_left--);
  if (__builtin_expect_with_probability(kCycle >> left % 32 & 1, 1, 0.6) != 0) asm volatile("nop");
  return left == 0;
}

/// The clock, for a call of a queue on any other path.
inline uint64_t read_clock_for(Thread& thread, const Queue* queue) {
  const uint64_t now = thread.read_clock();
  if (thread.is_in_flood() && queue != nullptr && needs_times(*queue)) thread.end_flood(now);
  return now;
}

}  // namespace rdmatrace::record
