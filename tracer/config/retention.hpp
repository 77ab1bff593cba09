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
};

struct Removal {
  std::string run;
  uint64_t traces;
  uint64_t bytes;
};

/// Removes finished runs from the open folder `home` until it is within `retention`: healthy ones first, the oldest
/// first. A run with a live process stays, though its finished traces go if they alone are over the budget. Only the
/// caller's own trace files are removed, and the folders that this empties.
std::vector<Removal> prune(int home, const Retention& retention);

/// The same for a process that is about to add a trace to `own_run`. It does a few milliseconds of work at most, and
/// leaves the rest to later processes.
void prune_quickly(int home, const Retention& retention, const std::string& own_run);

}  // namespace rdmatrace::config
