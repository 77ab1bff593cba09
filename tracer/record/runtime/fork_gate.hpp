// glibc does not reset the lock of dl_iterate_phdr in a forked child. If a fork caught one of our walks holding it,
// the child would hang at its first dlopen, exception or RDMA call.
#pragma once

#include "tracer/record/runtime/signal_mask.hpp"
#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::record {

/// Makes other threads' forks wait while it exists, after waiting for a fork that has begun. Both waits are bounded.
/// May be nested.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

/// A NoFork that also blocks signals. A handler that called a verb, or exit, just as the loader's lock was being taken
/// or released would wait for its own thread for ever.
class LoaderWalk {
  BlockedSignals no_signals_;
  NoFork no_fork_;
};

// For the handlers of pthread_atfork: before the fork, and after it in either process.
void close_fork_gate();
void open_fork_gate();

/// In a forked child, forgets the parent's other threads.
void reset_fork_gate();

}  // namespace rdmatrace::record
