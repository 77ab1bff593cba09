// glibc does not reset the lock of dl_iterate_phdr in a forked child. If a fork caught one of our walks holding it,
// the child would hang at its first dlopen, exception or RDMA call.
#pragma once

namespace rdmatrace::record {

/// Holds forks off while it lives, and waits for one that has begun. May be nested. Both waits are bounded.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

// For pthread_atfork.
void close_fork_gate();
void open_fork_gate();
void reset_fork_gate();

}  // namespace rdmatrace::record
