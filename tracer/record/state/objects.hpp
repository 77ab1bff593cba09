// The objects that the program holds, by address. Finding one takes no lock.
//
// Queues have tables of their own, so a post or a poll costs the same however many MRs or AHs there are.
#pragma once

#include <array>

#include "tracer/api/completions.hpp"
#include "tracer/format/schema.hpp"
#include "tracer/record/state/object_index.hpp"
#include "tracer/record/state/session.hpp"

namespace rdmatrace::record {

using format::ObjectId;
using format::ObjectKind;

struct Object {
  Link by_address;
  ObjectId id = 0;
  ObjectId context = 0;               // Of a queue.
  format::QueueSlot* slot = nullptr;  // Set if, and only if, this is a Queue.
  uint64_t made_ticks = 0;
  int64_t unacked_events = 0;  // Those that the program has got and not yet acknowledged.
};

/// rdma-core defines no send opcode from this one on. A request with such an opcode is garbage.
inline constexpr uint32_t kOpcodeLimit = 16;

/// In each of a queue's owners: all its calls are timed and fully checked, even in a flood. It is set once a second
/// thread uses the queue, since that thread's completion could otherwise seem earlier than its post.
inline constexpr uint32_t kNeedsTimes = 1U << 31;

struct Queue;

/// What the ibv_wr_* calls since ibv_wr_start add to the send lane. No queue holds so many requests that a count could
/// overflow into the next.
struct Batch {
  // Where each count begins. The first is at the bit of IBV_SEND_SIGNALED, so that the flag itself can be added.
  static constexpr unsigned kSignalled = 1, kRequests = 22, kMessages = 43;
  static_assert(IBV_SEND_SIGNALED == 1 << kSignalled);

  uint64_t counts = 0;  // Of signalled requests, requests and messages, so that one addition counts a request.
  uint64_t bytes = 0;

  void add(unsigned send_flags, uint64_t messages) {
    counts += (send_flags & IBV_SEND_SIGNALED) + (1 << kRequests) + (messages << kMessages);
  }
  [[nodiscard]] uint64_t requests() const { return counts << (64 - kMessages) >> (64 - kMessages + kRequests); }
  /// Whether it is one request, which gives no completion at either end.
  [[nodiscard]] bool is_one_unsignalled_access() const { return counts == 1 << kRequests; }
  /// By format::CounterIndex.
  [[nodiscard]] std::array<uint64_t, 4> sums() const {
    return {requests(), counts % (1 << kRequests) >> kSignalled, counts >> kMessages, bytes};
  }
};

/// The part of a Queue that is reset when its memory is reused.
struct QueueState {
  // What the fast paths of ibv_post_* and ibv_poll_cq read. It fills the second cache line of a Queue.
  std::array<uint32_t, 4> owners{};    // The token of the thread that owns each lane, with kNeedsTimes.
  uint16_t plain_opcodes = 0;          // The set of those that need neither a destination nor a SendExtra on this QP.
  std::array<uint8_t, 2> cq_fields{};  // The low bits of the wc_fields of each of cq_handles.
  uint8_t implied_flags = 0;           // IBV_SEND_SIGNALED if the QP has sq_sig_all.
  bool is_iwarp = false;
  bool rejects_silently = false;  // Its provider has returned 0 for a chain that it did not take whole.
  Queue* srq = nullptr;
  api::Receiver receiver;
  // A QP's CQs, for sends and for receives, so that a poll need not look its CQ up.
  std::array<const void*, 2> cq_handles{};
  std::array<ObjectId, 2> cq_ids{};

  Batch batch;
  // What the provider granted. A request beyond these is refused unread, so we must not trust its pointers.
  uint32_t max_wr = 1 << 16;
  std::array<uint8_t, 2> max_sge = {32, 32};  // By lane: of sends, and of receives.
  bool is_datagram = false;
  bool is_xrc = false;
  bool is_drained = false;  // The program moved it to the error state, so it expects flushed completions.

  // CQs.
  bool record_next_empty = false;
  bool has_connected_qp = false;  // Now or earlier, one of its QPs did not take datagrams.
  uint32_t wc_fields = 0;
  int32_t polls_until_stamp = 0;  // Empty polls until the clock is next read.
  int32_t stamp_stride = 0;
  uint32_t attached_count = 0;
  uintptr_t attached = 0;  // The XOR of the addresses of its QPs' Queues, and so the Queue itself if there is one.
  int64_t unacked_cq_events = 0;

  // QPs.
  std::array<Queue*, 2> cqs{};
  uint64_t send_ops = 0;
  uint32_t number_hash = 0;
  bool is_extended = false;

  History::Index history_index = 0;
};

/// The Link of a QP in the table by number. It is a base of its own so that it lies next to the Object, which a poll
/// reads too.
struct NumberedObject : Object {
  Link by_number;
};

/// A QP, SRQ, WQ or CQ.
struct Queue : NumberedObject, QueueState {};
static_assert(sizeof(Queue) <= 240, "The heap would give it 512 bytes and not 256, and many QPs twice the pages.");

inline Queue* as_queue(Object* object) {
  return object != nullptr && object->slot != nullptr ? static_cast<Queue*>(object) : nullptr;
}

using QueuesByAddress = Chain<Queue, &Queue::by_address>;
using QpsByNumber = Chain<Queue, &Queue::by_number>;
[[gnu::visibility("hidden")]] extern constinit FixedBuckets queues_by_address;
[[gnu::visibility("hidden")]] extern constinit FixedBuckets qps_by_number;

/// Queues that lie together in memory get buckets that lie together, so a thousand QPs need few lines and pages of the
/// table. The high bits tell apart the heaps of different threads, which are laid out alike.
inline Object*& queue_bucket(const void* address) {
  constexpr unsigned kSmallestQueueBits = 7;
  const uintptr_t cell = reinterpret_cast<uintptr_t>(address) >> kSmallestQueueBits;
  return queues_by_address[cell ^ cell >> FixedBuckets::kBits];
}

/// May miss while another thread destroys one queue and makes another.
inline Queue* find_queue(const void* address) {
  return QueuesByAddress::find(queue_bucket(address), reinterpret_cast<uintptr_t>(address));
}

/// A device numbers its QPs in a row, which keeps their buckets together. The hash uses the context's address and not
/// its id, so the bucket can be fetched before the CQ's Queue has been. This matters because reading the clock waits
/// for pending loads.
inline uint32_t number_hash(const void* context_address, uint32_t qp_num) {
  return (reinterpret_cast<uintptr_t>(context_address) >> 6) + qp_num;
}
inline uint64_t number_key(ObjectId context, uint32_t qp_num) { return uint64_t{context} << 32 | qp_num; }

/// The QP that a completion of `cq` names. May miss, as find_queue() may.
inline Queue* find_qp(const Queue& cq, const void* context_address, uint32_t qp_num) {
  return QpsByNumber::find(qps_by_number[number_hash(context_address, qp_num)], number_key(cq.context, qp_num));
}

/// The same for a completion of the send or the receive queue, from the CQ's address alone.
template <bool IsReceive>
[[gnu::always_inline]] inline Queue* find_qp_of(const void* cq, const void* context_address, uint32_t qp_num) {
  auto* qp = static_cast<Queue*>(load_acquire(qps_by_number[number_hash(context_address, qp_num)]));
  while (qp != nullptr &&
         (static_cast<uint32_t>(load_relaxed(qp->by_number.key)) != qp_num || qp->cq_handles[IsReceive] != cq))
    [[unlikely]] { qp = static_cast<Queue*>(load_acquire(qp->by_number.next)); }
  return qp;
}

/// Repeats find_qp() until no QP was made meanwhile, so null means that there is no such QP. It takes no lock, since
/// every completion of a QP that we do not know comes here.
[[gnu::cold]] Queue* find_qp_again(const Queue& cq, const void* context_address, uint32_t qp_num);

/// The QP of a CQ that has exactly one.
inline Queue* only_qp_of(const Queue& cq) {
  const uintptr_t attached = load_acquire(cq.attached);
  // Unless a QP came or went in between, which would leave an XOR that points nowhere.
  const bool is_one = load_acquire(cq.attached_count) == 1 && load_acquire(cq.attached) == attached;
  return is_one ? reinterpret_cast<Queue*>(attached) : nullptr;
}

/// An object of any kind. After a miss it looks again under the lock, so null means that there is none.
Object* find_object(const Thread& thread, ObjectKind kind, const void* address);

/// Gives a new id to what is at `address`, in place of any object that was there. Null if the lock cannot be had.
Object* add_object(Thread& thread, ObjectKind kind, const void* address);

/// Gives an id of any kind to a mlx5dv_devx_obj, which is found as a DevxObj. It is never a Queue, since no request or
/// completion of it is seen. `lkey` is an MR's. Returns 0 if the lock cannot be had.
ObjectId add_devx_object(const Thread& thread, ObjectKind kind, const void* address, uint32_t lkey,
                         const Dependencies& dependencies);

/// Finds an object or, if its making was not seen, adds it and records what can be read of it. Null if `address` is
/// not readable. Leaves errno as it was.
Object* find_or_adopt(Thread& thread, ObjectKind kind, const void* address);

[[gnu::cold]] Queue* adopt_queue(Thread& thread, ObjectKind kind, const void* address);

/// find_or_adopt() for the data path.
inline Queue* find_or_adopt_queue(Thread& thread, ObjectKind kind, const void* address) {
  Queue* queue = find_queue(address);
  return queue != nullptr ? queue : adopt_queue(thread, kind, address);
}

/// Says whether a new QP takes datagrams, which decides what is recorded of its completions.
void set_takes_datagrams(Queue& qp, bool takes_datagrams);

/// To be called when a queue gets its first send or its first receive, so that its records outrank those of idle
/// objects.
[[gnu::cold]] void note_first_post(const Thread& thread, const Queue& queue, format::LaneIndex lane);

/// Does nothing if `object` has meanwhile been reused for another object than `id`.
void remove_object(const Thread& thread, Object& object, ObjectId id);

/// Makes the tables of a new trace. A forked child's hold its parent's objects until then.
void start_object_tables();

}  // namespace rdmatrace::record
