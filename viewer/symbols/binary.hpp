// The symbols and DWARF of one build. It uses libelf and libdw but not libdwfl, which may ask a debuginfod server.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "viewer/read/pack.hpp"

namespace rdmatrace::symbols {

class Binary {
 public:
  explicit Binary(std::string build_id);
  ~Binary();

  /// Whether it still lacks DWARF, and has not been looked for under this recorded path.
  bool wants(const std::string& recorded_path);
  /// Takes what it lacks from the file at `path`, if that has its build id.
  void offer(const std::string& path);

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
  std::set<std::string> recorded_paths_;
  std::vector<Symbol> symbols_;  // By address.
  std::unique_ptr<Debug> debug_;
};

}  // namespace rdmatrace::symbols
