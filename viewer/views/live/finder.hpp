// Finds the traces that are being written on this machine.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <vector>

#include "viewer/read/clock.hpp"

namespace rdmatrace::live {

class Finder {
 public:
  /// `paths` are traces or folders. With none, it looks in the default folder and at what each process has mapped.
  /// Throws InputError if one does not exist.
  explicit Finder(const std::vector<std::string>& paths);

  /// The real paths of the running traces that it has not given before.
  std::vector<std::string> new_traces();

 private:
  struct Visit {
    read::Time first = 0;
    read::Time next = 0;
  };
  void look_in(const std::filesystem::path& path, unsigned depth);
  void look_at_processes();
  void consider(const std::filesystem::path& file);

  std::vector<std::filesystem::path> paths_;
  bool is_whole_machine_;
  std::set<std::string> settled_;        // Files that were given, or that are not being written.
  std::map<std::string, Visit> visits_;  // By pid.
  std::vector<std::string> found_;
};

}  // namespace rdmatrace::live
