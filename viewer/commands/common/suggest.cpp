#include "viewer/commands/common/suggest.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace rdmatrace::commands {
namespace {

constexpr size_t kMostSuggestions = 4;

/// Insertions, deletions, changes and swaps of neighbours.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> old(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  const std::string wanted = lower_case(word.substr(0, 100));
  size_t best = std::clamp<size_t>(wanted.size() / 4, 1, 3);
  std::vector<std::string> closest;
  for (const std::string& name : known) {
    const std::string lower = lower_case(name);
    const bool holds_it = wanted.size() >= 4 && lower.find(wanted) != std::string::npos;
    const size_t distance = holds_it ? 1 : edit_distance(wanted, lower);
    if (distance < best) closest.clear();
    best = std::min(best, distance);
    if (distance == best && std::count(closest.begin(), closest.end(), name) == 0) closest.push_back(name);
  }
  closest.resize(std::min(closest.size(), kMostSuggestions));
  std::string text;
  for (const std::string& name : closest) {
    text.append(text.empty() ? " (did you mean " : &name == &closest.back() ? " or " : ", ").append(name);
  }
  return text.empty() ? text : text + "?)";
}

}  // namespace rdmatrace::commands
