// One CSV file, as RFC 4180 has it, that is safe to open in a spreadsheet.
#pragma once

#include <concepts>
#include <optional>

#include "viewer/views/output_file.hpp"

namespace rdmatrace::exports {

/// A number that is already written out.
struct Numeral {
  std::string text;
};

class CsvTable {
 public:
  /// `columns` is the heading line.
  CsvTable(const std::string& path, const std::vector<std::string>& inputs, std::string_view columns);

  /// Adds cells to the current row. What is absent is an empty cell.
  template <class... Cells>
  CsvTable& add(const Cells&... cells) {
    (cell(cells), ...);
    return *this;
  }
  void end_row();

  views::OutputFile& file() { return file_; }

 private:
  void cell(std::string_view text);
  void cell(const Numeral& number) { row_.append(number.text).push_back(','); }
  template <std::integral T>
  void cell(T number) {
    cell(Numeral{std::same_as<T, bool> ? (number != 0 ? "true" : "false") : std::to_string(number)});
  }
  template <class T>
  void cell(const std::optional<T>& maybe) {
    maybe ? cell(*maybe) : cell(Numeral{});
  }

  views::OutputFile file_;
  std::string row_;
};

}  // namespace rdmatrace::exports
