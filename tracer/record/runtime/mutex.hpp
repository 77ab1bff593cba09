// A lock whose waiters give up, so that the program is never blocked for long on our account.
#pragma once

#include <atomic>

namespace rdmatrace::record {

/// The holder may be stalled by a disk, or may never come back if a signal handler of the program's left by longjmp.
/// After two seconds without a release, lock() fails. It then fails at once until the holder does release the lock.
class Mutex {
 public:
  /// Changes errno.
  [[nodiscard]] bool lock() { return try_lock() || wait_and_lock(); }
  void unlock();

 private:
  enum State : int { kFree, kHeld, kHasSleepers };

  bool try_lock() {
    int expected = kFree;
    // Acquires pair with the release in unlock().
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }
  bool wait_and_lock();
  bool lock_by_sleeping();
  bool lock_by_polling();

  std::atomic<int> state_ = kFree;
  std::atomic<unsigned> releases_ = 0;         // Tells a busy lock, which keeps changing hands, from a stuck one.
  std::atomic<unsigned> awaited_release_ = 0;  // The number of the release that a waiter gave up on.
};

}  // namespace rdmatrace::record
