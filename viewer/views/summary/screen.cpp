#include "viewer/views/summary/screen.hpp"

#include <algorithm>

#include "viewer/describe/values.hpp"
#include "viewer/views/summary/names.hpp"

namespace rdmatrace::summary {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kNarrowestCut = 16;

size_t height_of(const Section& section) {
  size_t lines = 1 + section.rows.size() + (section.left_out != 0 ? 1 : 0);
  for (const Section::Row& row : section.rows) lines += std::count(row[0].begin(), row[0].end(), '\n');
  return lines;
}

std::string aligned(const Section::Row& row, const std::string& alignment, const std::vector<size_t>& widths) {
  std::string line;
  for (size_t column = 0; column < row.size(); ++column) {
    if (widths[column] == 0) continue;
    const std::string cell = clipped(row[column], widths[column]);
    const std::string padding(widths[column] - width_of(cell), ' ');
    line.append(alignment[column] == 'r' ? padding + cell : cell + padding).append(kGap, ' ');
  }
  line.resize(line.find_last_not_of(' ') + 1);
  return line;
}

/// Takes from the widest column of text, so that one long cell does not push the others off the screen.
void narrow(std::vector<size_t>& widths, const std::string& alignment) {
  size_t total = 0;
  for (size_t& width : widths) {
    width = std::min(width, Screen::kColumns);
    total += width != 0 ? width + kGap : 0;
  }
  for (; total > Screen::kColumns + kGap; --total) {
    size_t widest = 0;
    for (size_t column = 0; column < widths.size(); ++column) {
      if (alignment[column] == 'l' && widths[column] >= widths[widest]) widest = column;
    }
    if (widths[widest] <= kNarrowestCut) return;
    --widths[widest];
  }
}

}  // namespace

std::string Screen::clip(std::string line) const { return is_unlimited_ ? line : clipped(std::move(line), kColumns); }

void Screen::fit(size_t lines) {
  const auto spare = [](const Section& section) { return section.is_whole ? 0 : section.rows.size(); };
  size_t total = 0;
  for (const Section& section : sections_) total += height_of(section);
  while (total > lines) {
    // From the end, so that of two as long the later one gives way.
    Section& longest = *std::max_element(sections_.rbegin(), sections_.rend(),
                                         [&](const Section& a, const Section& b) { return spare(a) < spare(b); });
    if (spare(longest) <= 1) return;
    total -= longest.left_out++ != 0 ? 1 : 0;
    longest.rows.pop_back();
  }
}

void Screen::print(base::Terminal& out, const Section& section) const {
  std::vector<Section::Row> rows = section.rows;
  for (Section::Row& row : rows) row[0].insert(0, "  ");
  Section::Row heads = section.heads;
  if (!heads.empty()) heads[0] = section.title;
  std::vector<size_t> widths(section.alignment.size());
  for (size_t column = 0; column < widths.size(); ++column) {
    for (const Section::Row& row : rows) {
      if (column < row.size()) widths[column] = std::max(widths[column], width_of(row[column]));
    }
    if (widths[column] != 0 && column < heads.size())
      widths[column] = std::max(widths[column], width_of(heads[column]));
  }
  if (!is_unlimited_) narrow(widths, section.alignment);
  out.line(out.paint(section.style, clip(heads.empty() ? section.title : aligned(heads, section.alignment, widths))));
  for (const Section::Row& row : rows)
    out.line(section.is_whole ? row[0] : clip(aligned(row, section.alignment, widths)));
  if (section.left_out != 0)
    out.line(out.paint(base::Style::Faint, "  ... " + base::count_text(section.left_out, "more line") + " with --all"));
}

void Screen::print(base::Terminal& out, const std::vector<std::string>& headline) {
  std::erase_if(sections_, [](const Section& section) { return section.rows.empty(); });
  size_t total = headline.size();
  for (Section& section : sections_) {
    for (Section::Row& row : section.rows) {
      if (section.is_whole) row[0] = base::wrapped(row[0], 4, kColumns);
    }
    total += height_of(section) + 1;
  }
  const bool has_room = is_unlimited_ || total <= kLines;
  if (!has_room) fit(kLines - headline.size());
  for (const std::string& line : headline) out.line(clip(line));
  for (const Section& section : sections_) {
    if (has_room) out.line();
    print(out, section);
  }
}

}  // namespace rdmatrace::summary
