// Finds the traces that are being written on this machine.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "viewer/base/error.hpp"
#include "viewer/read/open.hpp"

namespace rdmatrace::live {

class Finder {
 public:
  /// `paths` are traces or folders. With none, it looks in the default folder and at what each process has mapped.
  /// Throws InputError if one does not exist. `warn` is told once of each trace that cannot be opened.
  Finder(const std::vector<std::string>& paths, read::Warn warn);

  /// The running traces that it has not given before. A process with mounts of its own has its trace under
  /// /proc/PID/root.
  std::vector<std::string> new_traces();

 private:
  struct Visit {
    read::Time first = 0;
    read::Time next = 0;
  };
  void look_in(const std::filesystem::path& path, unsigned depth);
  void look_at_processes();
  void consider(const std::filesystem::path& file, bool is_mapped);

  read::Warn warn_;
  std::vector<std::filesystem::path> paths_;
  bool is_whole_machine_;
  std::set<std::string> settled_;  // Files that were given, or that are not being written.
  std::set<std::tuple<uint32_t, uint64_t, uint64_t>> processes_;  // Whose traces were given, by any path.
  std::map<std::string, Visit> visits_;                           // By pid.
  std::vector<std::string> found_;
};

/// The warning for a trace that cannot be read.
std::string skipped_text(const std::string& path, const InputError& error);

}  // namespace rdmatrace::live
