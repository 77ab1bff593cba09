// The objects that the program holds, by address. Finding one takes no lock.
#pragma once

#include <array>

#include "tracer/api/completions.hpp"
#include "tracer/format/schema.hpp"
#include "tracer/record/runtime/atomics.hpp"
#include "tracer/record/state/session.hpp"

namespace rdmatrace::record {

using format::ObjectId;
using format::ObjectKind;

/// Its memory is reused only for other Objects, so a reader that races with a destroy reads nonsense but cannot fault.
struct Object {
  struct Link {
    uint64_t key = 0;
    Object* next = nullptr;
  };

  Link by_address;
  ObjectId id = 0;
  ObjectId context = 0;

  // QPs, SRQs, WQs and CQs.
  format::QueueSlot* slot = nullptr;
  std::array<uint32_t, 4> owners{};  // The token of the thread that owns each lane.
  uint32_t plain_opcodes = 0;        // The set of those that need neither a destination nor a SendExtra on this QP.
  uint32_t max_wr = 1 << 16;         // Bounds on how much of the program's chains is read.
  uint8_t max_sge = 32;
  bool signals_all = false;
  bool is_datagram = false;
  bool is_xrc = false;
  bool is_drained = false;  // The program moved it to the error state, so flushes are no news.
  bool is_iwarp = false;
  bool rejects_silently = false;  // Its provider has returned 0 for a chain that it did not take whole.

  // CQs.
  int32_t polls_until_stamp = 0;
  int32_t stamp_stride = 0;
  bool record_next_empty = false;
  bool has_connected_qp = false;  // Now or earlier, one of its QPs did not take datagrams.
  uint32_t wc_fields = 0;
  uint32_t attached_count = 0;
  uintptr_t attached = 0;  // The XOR of its QPs' Objects, and so the Object itself if there is one.

  // QPs.
  Link by_number;
  Object* srq = nullptr;
  api::Receiver receiver;
  std::array<Object*, 2> cqs{};
  std::array<uint64_t, 4> batch{};  // What the ibv_wr_* calls since ibv_wr_start add to the send lane.
  uint64_t send_ops = 0;
  bool is_extended = false;

  uint16_t address_bucket = 0;
  uint16_t number_bucket = 0;
  uint64_t made_ticks = 0;
  // Events that the program has got and not acknowledged.
  int64_t unacked_events = 0;
  int64_t unacked_cq_events = 0;
};

/// The hash is apart from the value so that it need not wait for it: reading the clock waits for all earlier loads.
struct ObjectKey {
  uint64_t value;
  uint32_t hash;
};

/// A chained hash table. Changes need the recorder's lock.
template <Object::Link Object::*Member, uint16_t Object::*Bucket>
class ObjectIndex {
 public:
  /// Without the lock it may miss, if an Object in the same chain is being reused.
  [[nodiscard]] Object* find(ObjectKey key) const {
    // Acquires pair with the releases below.
    Object* object = load_acquire(buckets_[key.hash % kBuckets]);
    while (object != nullptr && load_relaxed((object->*Member).key) != key.value) [[unlikely]] {
        object = load_acquire((object->*Member).next);
      }
    return object;
  }

  void insert(Object& object, ObjectKey key) {
    Object*& first = buckets_[key.hash % kBuckets];
    object.*Bucket = key.hash % kBuckets;
    store_relaxed((object.*Member).key, key.value);
    store_release((object.*Member).next, first);
    store_release(first, &object);
  }

  void erase(Object& object) {
    Object** link = &buckets_[object.*Bucket];
    while (*link != nullptr && *link != &object) link = &((*link)->*Member).next;
    if (*link != nullptr) store_release(*link, (object.*Member).next);
    store_relaxed((object.*Member).key, 0);
  }

  /// Pages that were never written stay untouched.
  void clear() {
    for (Object*& first : buckets_) {
      if (first != nullptr) first = nullptr;
    }
  }

 private:
  static constexpr uint32_t kBuckets = 1 << 15;

  std::array<Object*, kBuckets> buckets_{};
};

[[gnu::visibility("hidden")]] extern constinit ObjectIndex<&Object::by_address, &Object::address_bucket>
    objects_by_address;
[[gnu::visibility("hidden")]] extern constinit ObjectIndex<&Object::by_number, &Object::number_bucket> qps_by_number;

inline uint32_t hash_of(const void* address) {
  const auto bits = reinterpret_cast<uintptr_t>(address);
  return bits >> 5 ^ bits >> 20;
}

static_assert(format::kMaxObjectKinds <= 128);
inline ObjectKey address_key(ObjectKind kind, const void* address) {
  return {reinterpret_cast<uintptr_t>(address) * 128 + static_cast<uint64_t>(kind), hash_of(address)};
}

/// A device numbers its QPs in a row, which keeps their buckets together.
inline ObjectKey number_key(ObjectId context, const void* context_address, uint32_t qp_num) {
  return {uint64_t{context} << 32 | qp_num,
          static_cast<uint32_t>(reinterpret_cast<uintptr_t>(context_address) >> 6) + qp_num};
}

inline Object* find_object(ObjectKind kind, const void* address) {
  return objects_by_address.find(address_key(kind, address));
}

/// The QP of a CQ that has exactly one.
inline Object* only_qp_of(const Object& cq) {
  const uintptr_t attached = load_acquire(cq.attached);
  // Unless a QP came or went in between, which would leave an XOR that points nowhere.
  const bool is_one = load_acquire(cq.attached_count) == 1 && load_acquire(cq.attached) == attached;
  return is_one ? reinterpret_cast<Object*>(attached) : nullptr;
}

/// Looks again under the lock.
Object* find_object_surely(const Thread& thread, ObjectKind kind, const void* address);

/// Gives a new id to what is at `address`, in place of any object that was there. Null once tracing has stopped.
Object* add_object(Thread& thread, ObjectKind kind, const void* address);

/// Adds an object whose making was not seen, and records what can be read of it. Null if `address` is not readable.
[[gnu::cold]] Object* adopt_object(Thread& thread, ObjectKind kind, const void* address);

inline Object* find_or_adopt(Thread& thread, ObjectKind kind, const void* address) {
  Object* object = find_object(kind, address);
  return object != nullptr ? object : adopt_object(thread, kind, address);
}

/// Says whether a new QP takes datagrams, which decides what is recorded of its completions.
void set_takes_datagrams(Object& qp, bool takes_datagrams);

/// Does nothing if `object` has meanwhile become another than `id`.
void remove_object(const Thread& thread, Object& object, ObjectId id);

/// In a forked child.
void forget_all_objects();

}  // namespace rdmatrace::record
