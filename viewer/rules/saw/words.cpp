#include "viewer/rules/saw/words.hpp"

#include <algorithm>
#include <charconv>

namespace rdmatrace::rules::saw {
namespace {

constexpr char kEscape = '\x1b';

bool is_word_part(char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); }

/// The length of the escape sequence that `text` starts with.
size_t escape_length(std::string_view text) {
  if (text.size() < 2) return text.size();
  size_t end = 2;
  if (text[1] == ']') {  // A title or a link, which BEL or the next escape ends.
    end = std::min(text.find_first_of("\a\x1b", end), text.size());
    return end;
  }
  if (text[1] != '[' && text[1] != '(') return 2;
  while (end < text.size() && text[end] >= ' ' && text[end] < '@' && text[1] == '[') ++end;
  return std::min(end + 1, text.size());
}

}  // namespace

std::string plain_text(std::string_view line) {
  std::string plain;
  plain.reserve(line.size());
  for (size_t at = 0; at < line.size();) {
    if (line[at] == kEscape) {
      at += escape_length(line.substr(at));
      continue;
    }
    const char c = line[at++];
    const bool is_space = static_cast<unsigned char>(c) <= ' ';
    if (!is_space || !plain.empty()) plain += is_space ? ' ' : c;
  }
  plain.erase(plain.find_last_not_of(' ') + 1);
  return plain;
}

Words::Words(std::string_view text) : text_(text) {
  for (size_t at = 0; at < text_.size(); ++at) {
    char& c = text_[at];
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (!is_word_part(c)) continue;
    if (bounds_.empty() || bounds_.back().second != at) bounds_.emplace_back(at, at);
    ++bounds_.back().second;
  }
}

std::string_view Words::operator[](size_t index) const {
  if (index >= size()) return {};
  return {text_.data() + bounds_[index].first, bounds_[index].second - bounds_[index].first};
}

std::string_view Words::before(size_t index) const {
  if (index > size()) return {};
  const size_t start = index == 0 ? 0 : bounds_[index - 1].second;
  return {text_.data() + start, (index == size() ? text_.size() : bounds_[index].first) - start};
}

std::optional<uint64_t> Words::number(size_t index, int base) const {
  std::string_view word = (*this)[index];
  if (word.starts_with("0x")) {
    word.remove_prefix(2);
    base = 16;
  }
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value, base);
  return error == std::errc{} && end == word.end() ? std::optional(value) : std::nullopt;
}

bool Words::match(size_t index, std::string_view phrase) const {
  for (size_t at = 0, end = 0; at < phrase.size(); at = end + 1, ++index) {
    end = std::min(phrase.find(' ', at), phrase.size());
    const std::string_view wanted = phrase.substr(at, end - at);
    if (index >= size() || (wanted != "#" && wanted != (*this)[index])) return false;
  }
  return true;
}

bool Words::is_joined(size_t index, std::string_view joints) const {
  if (index == 0 || index >= size()) return false;
  const std::string_view gap = before(index);
  return gap.size() == 1 && joints.find(gap.front()) != std::string_view::npos;
}

std::string_view Words::joined(size_t first, std::string_view joints, size_t* last) const {
  if (first >= size()) return {};
  size_t end = first;
  while (is_joined(end + 1, joints)) ++end;
  if (last != nullptr) *last = end;
  return {text_.data() + bounds_[first].first, bounds_[end].second - bounds_[first].first};
}

}  // namespace rdmatrace::rules::saw
