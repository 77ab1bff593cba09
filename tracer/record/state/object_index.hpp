// Chained hash tables of objects that can be read without a lock. Changing one needs the recorder's lock.
//
// An object's memory is only ever reused for another object, so a reader that races with a destroy cannot fault. It may
// be led into another chain, however, and then misses the object that it looks for.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "tracer/record/runtime/atomics.hpp"

namespace rdmatrace::record {

struct Object;

struct Link {
  uint64_t key = 0;
  Object* next = nullptr;
};

/// The operations on one bucket, whose objects are Ts that are linked through `Member`. Its acquires pair with its
/// releases.
template <class T, auto Member>
struct Chain {
  static Link& link(Object* object) { return static_cast<T*>(object)->*Member; }

  [[gnu::always_inline]] static T* find(Object* const& first, uint64_t key) {
    Object* object = load_acquire(first);
    while (object != nullptr && load_relaxed(link(object).key) != key) [[unlikely]] {
        object = load_acquire(link(object).next);
      }
    return static_cast<T*>(object);
  }

  static void insert(Object*& first, T& object, uint64_t key) {
    store_relaxed(link(&object).key, key);
    store_release(link(&object).next, first);
    store_release(first, &object);
  }

  static void erase(Object*& first, T& object) {
    Object** at = &first;
    while (*at != nullptr && *at != &object) at = &link(*at).next;
    if (*at != nullptr) store_release(*at, link(&object).next);
    store_relaxed(link(&object).key, 0);
  }
};

/// Buckets at a fixed address, which saves the data path a load. Devices allow too few queues to crowd them.
class FixedBuckets {
 public:
  static constexpr unsigned kBits = 15;

  Object*& operator[](uint32_t hash) { return buckets_[hash % buckets_.size()]; }

  /// Pages that were never written stay untouched.
  void clear() {
    for (Object*& first : buckets_) {
      if (first != nullptr) first = nullptr;
    }
  }

 private:
  std::array<Object*, 1 << kBits> buckets_{};
};

}  // namespace rdmatrace::record
