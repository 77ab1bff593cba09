#include "viewer/views/export/csv_table.hpp"

#include <algorithm>

#include "viewer/describe/values.hpp"

namespace rdmatrace::exports {

CsvTable::CsvTable(const std::string& path, const std::vector<std::string>& inputs, std::string_view columns)
    : file_(path, inputs) {
  file_.line(columns);
}

void CsvTable::cell(std::string_view text) {
  const bool plain = std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; });
  std::string safe = plain ? std::string(text) : base::printable(text);
  // A spreadsheet would take these for the start of a formula.
  const size_t first = safe.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view("=+-@").find(safe[first]) != std::string_view::npos) {
    safe.insert(0, 1, '\'');
  }
  // In many locales a spreadsheet also splits cells at semicolons.
  const bool quoted = safe.find_first_of(",;\"") != std::string::npos;
  if (quoted) row_ += '"';
  for (const char c : safe) row_.append(c == '"' ? 2 : 1, c);
  row_ += quoted ? "\"," : ",";
}

void CsvTable::end_row() {
  row_.back() = '\n';
  file_.write(row_);
  row_.clear();
}

}  // namespace rdmatrace::exports
