// glibc does not reset the lock of dl_iterate_phdr in a forked child. If a fork caught one of our walks holding it,
// the child would hang at its first dlopen, exception or RDMA call.
#pragma once

#include <pthread.h>

#include <csignal>

namespace rdmatrace::record {

/// Holds forks off while it lives, and waits for one that has begun. May be nested. Both waits are bounded.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

/// Holds signals off too. A handler that called a verb, or exit, just as the lock was being taken or released would
/// wait for its own thread.
class LoaderWalk {
  struct NoSignals {
    NoSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    NoSignals(const NoSignals&) = delete;
    NoSignals& operator=(const NoSignals&) = delete;
    ~NoSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before;
  };
  NoSignals no_signals_;
  NoFork no_fork_;
};

// For pthread_atfork.
void close_fork_gate();
void open_fork_gate();
void reset_fork_gate();

}  // namespace rdmatrace::record
