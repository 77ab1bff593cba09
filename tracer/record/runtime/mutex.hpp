#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <ctime>

namespace rdmatrace::record {

/// A lock that gives up. Its holder may never come back, if a signal handler of the program's leaves by longjmp.
class Mutex {
 public:
  [[nodiscard]] bool lock() {
    int expected = kFree;
    // Acquires pair with the release in unlock().
    if (state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) return true;
    // It is mostly held for much less time than falling asleep takes.
    for (int spins = 0; spins < kSpins; ++spins) {
      relax();
      expected = kFree;
      if (state_.load(std::memory_order_relaxed) == kFree &&
          state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire))
        return true;
    }
    // Many short waits, so that a stop of the whole process counts as one.
    constexpr timespec kWait = {0, 100'000'000};
    constexpr int kWaits = 20;
    for (int waits = 0; state_.exchange(kWanted, std::memory_order_acquire) != kFree;) {
      const bool timed_out =
          syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kWanted, &kWait) != 0 && errno == ETIMEDOUT;
      if (!timed_out) continue;
      const unsigned releases = releases_.load(std::memory_order_relaxed);
      waits = releases == seen_releases_.exchange(releases, std::memory_order_relaxed) ? waits + 1 : 0;
      if (waits == kWaits) return false;
    }
    return true;
  }

  void unlock() {
    releases_.store(releases_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (state_.exchange(kFree, std::memory_order_release) == kWanted)
      syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }

  /// In a forked child, where its holder does not exist.
  void reset() { state_.store(kFree, std::memory_order_relaxed); }

 private:
  static constexpr int kSpins = 100;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }

  enum State : int { kFree, kHeld, kWanted };
  std::atomic<int> state_ = kFree;
  // A busy lock is slow, not stuck.
  std::atomic<unsigned> releases_ = 0;
  std::atomic<unsigned> seen_releases_ = 0;
};

}  // namespace rdmatrace::record
