// Keeps the default folder within its budget.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdmatrace::config {

struct Retention {
  uint64_t budget;
  uint64_t min_free;
  bool dry_run = false;
  bool removes_all = false;  // Every finished run goes, the latest that failed too.
};

struct Removal {
  std::string run;
  uint64_t traces;
  uint64_t bytes;
};

/// Keeps the run called `run` from being removed while the descriptor `home` stays open. A script may go on long after
/// the last of its traced processes has ended.
void mark_running(int home, const std::string& run);

/// Removes finished runs from the open folder `home` until it is within `retention`: healthy ones first, the oldest
/// first. A run with a live process stays whole, and so does the latest that failed. Only the caller's own trace files
/// are removed, and the folders that this empties.
std::vector<Removal> prune(int home, const Retention& retention);

/// The same for a process that is about to add a trace to `own_run`. It does a few milliseconds of work at most, and
/// leaves the rest to later processes. The ranks of a job keep all their traces. A server that forks for ever could
/// fill the disk that way, so a process that is no rank also holds the finished traces of its own run to the budget.
void prune_quickly(int home, const Retention& retention, const std::string& own_run, bool is_rank);

}  // namespace rdmatrace::config
