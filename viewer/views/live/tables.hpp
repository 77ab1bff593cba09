// The board as tables of text, and as JSON.
#pragma once

#include "viewer/views/live/board.hpp"

namespace rdmatrace::live {

struct Cell {
  std::string text;   // Safe to print.
  double weight = 0;  // What it is sorted by, before its text.
};

struct Table {
  struct Line {
    std::vector<Cell> cells;
    std::string trace = {};  // The name of its process's trace.
    std::optional<rules::Severity> severity = {};
  };

  /// The heaviest first, unless `is_inverted`.
  void sort(size_t column, bool is_inverted);
  /// The heads and then each line, with the columns aligned.
  [[nodiscard]] std::vector<std::string> text() const;

  std::vector<std::string> heads;
  std::string alignment;  // An 'l' or an 'r' for each column.
  std::vector<Line> lines = {};
};

/// Both tables are sorted by this column at first: the verdict, and a QP's errors.
inline constexpr size_t kLastColumn = SIZE_MAX;

Table process_table(const Board& board);
Table connection_table(const Row& row);
/// "3 traced processes, sending 1 GiB/s and receiving 1 GiB/s".
std::string headline(const Board& board);

void write_json(base::Json& json, const Board& board);

}  // namespace rdmatrace::live
