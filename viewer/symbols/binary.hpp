// The symbols and DWARF of one build. It uses libelf and libdw but not libdwfl, which may ask a debuginfod server.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "viewer/read/pack.hpp"

namespace rdmatrace::symbols {

class Binary {
 public:
  /// A build is known by its build id or, if it has none, by its format::fingerprint().
  Binary(std::string build_id, uint64_t fingerprint);
  ~Binary();

  /// Whether it still lacks DWARF, and has not been looked for under this recorded path.
  bool wants(const std::string& recorded_path);
  /// Takes what it lacks from the file at `path`, if that file is of this build.
  void offer(const std::string& path);

  /// Whether it has been offered a file of this build, and one of another.
  [[nodiscard]] bool was_found() const { return was_found_; }
  [[nodiscard]] bool saw_other_build() const { return saw_other_build_; }

  /// Innermost first. Empty if nothing is known.
  [[nodiscard]] std::vector<read::SourceLine> lines_at(uint64_t address) const;

 private:
  struct Debug;
  struct Symbol {
    uint64_t start;
    uint64_t size;
    std::string name;
  };
  [[nodiscard]] std::string symbol_at(uint64_t address) const;

  std::string build_id_;
  uint64_t fingerprint_;
  std::optional<uint32_t> debug_file_crc_;  // From the .gnu_debuglink of a file that had the fingerprint.
  bool was_found_ = false;
  bool saw_other_build_ = false;
  std::set<std::string> recorded_paths_;
  std::vector<Symbol> symbols_;  // By address.
  std::unique_ptr<Debug> debug_;
};

}  // namespace rdmatrace::symbols
