// The recorder's clocks, and a rate limit.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>

#include "tracer/format/layout.hpp"

namespace rdmatrace::record {

inline constexpr int64_t kSecondNs = 1'000'000'000;

inline int64_t clock_ns(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecondNs + now.tv_nsec;
}

inline uint64_t ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  uint64_t count = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
#else
  return clock_ns(CLOCK_MONOTONIC);
#endif
}

/// Right to within a factor of two, which is enough to tell a short time from a long one.
inline uint64_t rough_ticks_per_second() {
#if defined(__x86_64__)
  return 2'500'000'000;
#elif defined(__aarch64__)
  uint64_t frequency = 0;
  asm("mrs %0, cntfrq_el0" : "=r"(frequency));
  return frequency;
#else
  return kSecondNs;
#endif
}

/// Reads all three clocks. The quickest of a few tries is kept, since the thread may be preempted between two reads.
inline format::Anchor take_anchor() {
  format::Anchor best{};
  uint64_t best_width = UINT64_MAX;
  for (int tries = 0; tries < 3; ++tries) {
    const uint64_t before = ticks();
    const int64_t monotonic_ns = clock_ns(CLOCK_MONOTONIC);
    const int64_t realtime_ns = clock_ns(CLOCK_REALTIME);
    const uint64_t width = ticks() - before;
    if (width < best_width) best = {before + width / 2, monotonic_ns, realtime_ns};
    best_width = std::min(best_width, width);
  }
  return best;
}

/// Allows `Burst` events at once, and then one per `IntervalNs`. Threads that race may be allowed one too many.
template <int64_t Burst, int64_t IntervalNs>
class RateLimit {
 public:
  bool allow() {
    const int64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);
    const int64_t paid_until = std::max(paid_until_ns_.load(std::memory_order_relaxed), now) + IntervalNs;
    if (paid_until - now > Burst * IntervalNs) return false;
    paid_until_ns_.store(paid_until, std::memory_order_relaxed);
    return true;
  }

  void reset() { paid_until_ns_.store(0, std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> paid_until_ns_ = 0;  // When the events that were allowed so far would all have been due.
};

}  // namespace rdmatrace::record
