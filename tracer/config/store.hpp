// The default folder: a folder per run, kept within a budget.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdmatrace::config {

/// `chosen`, or if that is empty, /var/tmp/rdmatrace-$UID.
std::string home_folder(const std::string& chosen);

/// Opens a folder that must be the caller's own: not a link, not another user's, not writable by others.
/// Returns -1 with errno otherwise; EPERM stands for the last two.
int open_own_folder(int parent, const char* path);

/// The names in an open folder, without "." and "..".
std::vector<std::string> names_in(int folder);

/// Whether a mapped file there could stall or kill the process that writes it.
bool is_on_network(const char* path);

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

/// Bytes that an ordinary user may still write on the file system of `fd`.
uint64_t free_bytes(int fd);

}  // namespace rdmatrace::config
