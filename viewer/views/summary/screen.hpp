// Tables that are cut to fit one screen.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "viewer/base/terminal.hpp"

namespace rdmatrace::summary {

struct Section {
  using Row = std::vector<std::string>;

  std::string title;
  std::string alignment;       // An 'l' or an 'r' for each column.
  Row heads = {};              // If there are any, the title stands in for the first.
  std::vector<Row> rows = {};  // The most telling first, since the last are cut.
  size_t left_out = 0;         // Rows that were never added.
  base::Style style = base::Style::Bold;
  bool is_whole = false;  // It is never cut, and its one column is wrapped.
};

class Screen {
 public:
  static constexpr size_t kLines = 50;
  static constexpr size_t kColumns = 120;

  explicit Screen(bool is_unlimited) : is_unlimited_(is_unlimited) {}

  /// One without rows is not printed.
  Section& add(Section section) { return sections_.emplace_back(std::move(section)); }
  void print(base::Terminal& out, const std::vector<std::string>& headline);

 private:
  void fit(size_t lines);
  void print(base::Terminal& out, const Section& section) const;
  [[nodiscard]] std::string clip(std::string line) const;

  bool is_unlimited_;
  std::deque<Section> sections_;
};

}  // namespace rdmatrace::summary
