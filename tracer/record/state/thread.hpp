// What the recorder keeps per thread: its stream of traffic, and the calls that it is in.
#pragma once

#include <array>
#include <cstring>

#include "tracer/api/calls.hpp"
#include "tracer/api/devx.hpp"
#include "tracer/record/runtime/atomics.hpp"
#include "tracer/record/runtime/clock.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/system_calls.hpp"
#include "tracer/record/storage/chunk_pool.hpp"

namespace rdmatrace::record {

/// A call that has begun.
struct OpenCall {
  const void* stack_address;
  const api::Call* call;
  uint64_t arguments_digest;
  uint64_t first_serial;  // Of the calls nested in it; 0 until there is one.
  format::CallRecord head;
  uint16_t offset;  // Of its record in ThreadSlot::open_calls.
};

/// A kind of failure that this thread had lately. If it repeats, most repeats get no evidence and no line in the log.
struct RecentFailure {
  FailureKind kind{};
  RateLimit<4, kSecondNs / 10> evidence;
  const format::ChunkHeader* chunk = nullptr;
  uint64_t unlogged = 0;
};

/// Every record but a chain or a batch is shorter than this, with its result and a BaseRecord.
inline constexpr size_t kShortRecord = 256;

/// A system call that keeps failing in the same way. Only the first is recorded at once. `record` is the second, and
/// is written when the repeats end, with their number.
struct RepeatedSyscall {
  uint64_t digest = 0;  // Of the call, its errno and its arguments; 0 if there is none.
  uint64_t repeats = 0;
  alignas(8) std::array<std::byte, 512> record{};
};

/// The state of a thread. When the thread ends, the next new thread takes it over, with its stream and its counts.
struct Thread {
  // The data path.
  std::byte* cursor = nullptr;
  std::byte* limit = nullptr;  // kShortRecord before the end of the chunk.
  format::ChunkHeader* chunk = nullptr;
  uint64_t base_ticks = 0;
  uint64_t base_site = 0;
  uint64_t last_ticks = 0;
  format::ThreadSlot* slot = nullptr;
  format::CallCount* shared_counts = nullptr;  // The header's, if the file had no room for `slot`.
  format::Head* open_post = nullptr;           // The record of the post that the provider is working on.
  int* errno_location = nullptr;
  int errno_before_post = 0;
  uint32_t token = 0;       // Its stream's number, plus one.
  uint32_t generation = 0;  // The process_generation() in which it was made.

  uint32_t tid = 0;
  uint64_t next_stream_index = 0;
  uint32_t refusals = 0;             // How many records were dropped since the thread last had a chunk.
  bool injecting = false;            // The result of the current call is not the provider's own.
  void* owes_counters_of = nullptr;  // The context whose counters are to be read when the current poll has ended.

  std::array<OpenCall, 12> open_calls{};
  size_t open_count = 0;
  std::array<RecentFailure, 8> recent_failures;
  size_t next_recent_failure = 0;
  format::CallRecord innermost_failure{};  // Within the outermost open call, for the log.
  RepeatedSyscall repeated_syscall;
  alignas(8) std::array<std::byte, kLongestRecord - kShortRecord> scratch{};
  format::QueueSlot doomed_totals{};  // Of the queue that its latest destroy call is about.
  api::DevxCommand command{};         // Of its latest call with kSendsCommand.

  void count(format::Verb verb) const {
    if (shared_counts == nullptr) [[likely]] {
      add_alone(slot->calls[static_cast<size_t>(verb)], 1);
    } else {
      add_shared(shared_counts[static_cast<size_t>(verb)].calls, 1);
    }
  }

  /// Whether a record of at most kShortRecord bytes can be written without prepare().
  [[nodiscard]] bool is_ready(uint64_t now, uint64_t site) const {
    return cursor < limit && ((now - base_ticks) | (site - base_site)) <= UINT32_MAX;
  }

  /// Starts a Verb's record of at most kShortRecord bytes. Null if there is no chunk to be had.
  format::Head* begin(format::Verb verb, uint8_t flags, format::ObjectId object, uint64_t now, uint64_t site) {
    if (!is_ready(now, site) && !prepare(0, now, site)) [[unlikely]] {
      return nullptr;
    }
    return begin_ready(verb, flags, object, now, site);
  }

  /// The same, after is_ready().
  format::Head* begin_ready(format::Verb verb, uint8_t flags, format::ObjectId object, uint64_t now, uint64_t site) {
    auto* head = reinterpret_cast<format::Head*>(cursor);
    *head = {0,
             static_cast<uint8_t>(format::kFirstVerbRecord + static_cast<uint8_t>(verb)),
             flags,
             object,
             static_cast<uint32_t>(now - base_ticks),
             static_cast<uint32_t>(site - base_site)};
    last_ticks = now;
    return head;
  }

  /// Publishes the record at the cursor, which ends at `end`.
  void commit(void* end) { commit(cursor, end); }

  /// The same, for a caller that knows where the cursor is, so that the size can be a constant.
  void commit(void* start, void* end) {
    auto* next = static_cast<std::byte*>(end);
    const auto size = static_cast<uint16_t>(next - static_cast<std::byte*>(start));
    std::memcpy(start, &size, sizeof size);
    cursor = next;
    __builtin_prefetch(next + 512, 1);
    store_release(chunk->used, next - body_of(chunk));
  }

  /// Makes sure of room for `size` bytes and kShortRecord more, and of a base that suits `now` and `site`.
  [[gnu::cold]] bool prepare(size_t size, uint64_t now, uint64_t site);
};

/// The calling thread's state; null while it is inside the recorder, or before its first call.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Thread* idle_self;

/// idle_self, unless the thread has brought it through a fork.
inline Thread* idle_thread() {
  Thread* thread = idle_self;
  return thread != nullptr && thread->generation == process_generation() ? thread : nullptr;
}

/// Gives the calling thread its state, starting the trace if need be. Null if it is inside the recorder already, as
/// in a signal handler or a call that the recorder makes, or if there is no trace.
[[gnu::cold]] Thread* attach_thread();

/// Claims the state that was just given by idle_thread().
inline void claim_thread() {
  idle_self = nullptr;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// Claims the thread's state until leave_recorder(). Nothing of the program's runs in between.
inline Thread* enter_recorder() {
  Thread* thread = idle_thread();
  if (thread == nullptr) [[unlikely]] {
    thread = attach_thread();
  }
  claim_thread();
  return thread;
}

inline void leave_recorder(Thread* thread) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  idle_self = thread;
}

/// Makes the key that tells us when a thread ends. The first attach_thread() does so too, but a key that is made late
/// may have a high number, for which glibc allocates from the program's heap in each thread.
void watch_thread_exits();

}  // namespace rdmatrace::record
