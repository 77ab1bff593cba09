#include "viewer/rules/saw/saved_forms.hpp"

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <optional>

namespace rdmatrace::rules::saw {
namespace {

/// What the start of a text stands for. A length of 0 means itself.
struct Spelling {
  size_t length = 0;
  std::optional<char> character = {};
};

/// Whether `word` is in a list that has a space around each of its words.
bool is_listed(std::string_view word, std::string_view list) {
  return !word.empty() && list.find(" " + std::string(word) + " ") != std::string_view::npos;
}

/// What matters of a JSON record. Its other members are the collector's, but a program's own logger may put the rank
/// and the error beside the message. This is a handler, since the DOM of RapidJSON 1.1.0 is not valid C++20.
struct LogRecord : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, LogRecord> {
  std::string message;
  std::string error;
  std::string rank;

  // NOLINTBEGIN(readability-identifier-naming): RapidJSON calls these.
  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    const std::string_view name(text, size);
    into_ = is_listed(name, " log message MESSAGE msg textPayload line ") ? &message
            : is_listed(name, " error err exception ")                    ? &error
            : name == "rank"                                              ? &rank
                                                                          : nullptr;
    if (into_ != nullptr && !into_->empty()) into_ = nullptr;
    is_array_ = false;
    return true;
  }
  bool StartArray() { return is_array_ = true; }
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    if (into_ != nullptr) into_->append(text, size);
    return true;
  }
  bool Uint(unsigned number) {
    // journalctl gives a text that has control characters as an array of bytes.
    if (into_ == &message && is_array_) message += static_cast<char>(number);
    if (into_ == &rank) rank = std::to_string(number);
    return true;
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  std::string* into_ = nullptr;
  bool is_array_ = false;
};

/// A line that ends with a JSON record, with the record's message in its place.
std::optional<std::string> without_record(std::string_view line) {
  const size_t start = line.find('{');
  const size_t end = line.rfind('}');
  if (end == std::string_view::npos || start > end || line.find_first_not_of(", \t\r\n", end + 1) < line.size())
    return std::nullopt;
  rapidjson::MemoryStream json(&line[start], end + 1 - start);
  LogRecord record;
  if (rapidjson::Reader().Parse<rapidjson::kParseIterativeFlag>(json, record).IsError() || record.message.empty())
    return std::nullopt;
  return std::string(line.substr(0, start)) + (record.rank.empty() ? "" : "[rank" + record.rank + "]: ") +
         record.message + (record.error.empty() ? "" : ": " + record.error);
}

Spelling named_character(std::string_view text) {
  constexpr std::pair<std::string_view, char> kNames[] = {
      {"\\n", '\n'}, {"\\r", '\n'},  {"\\t", ' '},    {"^M", '\n'},     {"&lt;", '<'},
      {"&gt;", '>'}, {"&amp;", '&'}, {"&quot;", '"'}, {"&apos;", '\''}, {"&nbsp;", ' '}};
  for (const auto& [name, character] : kNames) {
    if (text.starts_with(name)) return {name.size(), character};
  }
  return {};
}

/// An ASCII character by its code, as rsyslog, C, JSON and HTML write one.
Spelling numbered_character(std::string_view text) {
  struct Form {
    std::string_view prefix;
    int base;
    size_t digits;  // 0 for as many as stand before a semicolon.
  };
  constexpr Form kForms[] = {{"#0", 8, 2},   {"\\0", 8, 2},  {"\\x", 16, 2},
                             {"\\u", 16, 4}, {"&#x", 16, 0}, {"&#", 10, 0}};
  for (const auto& [prefix, base, digits] : kForms) {
    if (!text.starts_with(prefix)) continue;
    const std::string_view number = text.substr(prefix.size(), digits != 0 ? digits : 8);
    unsigned code = 0;
    const auto [end, error] = std::from_chars(number.begin(), number.end(), code, base);
    const auto length = static_cast<size_t>(end - number.begin());
    const bool is_whole = digits != 0 ? length == digits : number.substr(length).starts_with(';');
    // rsyslog spells only control characters, so "#042" is just a number.
    if (error != std::errc{} || !is_whole || code >= (base == 8 ? ' ' : 0x80U)) continue;
    return {prefix.size() + length + (digits != 0 ? 0 : 1), code == '\r' ? '\n' : static_cast<char>(code)};
  }
  return {};
}

/// ESC as cat -v, less, the shell and web pages show it, where a control sequence follows.
Spelling shown_escape(std::string_view text) {
  constexpr std::string_view kShown[] = {"^[", "ESC", "\\e", "#x1B", "\u241b", "\ufffd"};
  for (const std::string_view shown : kShown) {
    if (!text.starts_with(shown)) continue;
    const std::string_view rest = text.substr(shown.size());
    if (rest.starts_with('[') || rest.starts_with("(B")) return {shown.size(), '\x1b'};
  }
  return {};
}

/// A colour that has lost its ESC, as in text that was pasted into a web page: "[1;31m", but not "[10ms]".
Spelling bare_colour(std::string_view text) {
  const size_t end = text.find_first_not_of("0123456789;", 1);
  if (end == 1 || end == std::string_view::npos || text[end] != 'm') return {};
  const size_t after_word = text.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz", end);
  return after_word < text.size() && text[after_word] == ']' ? Spelling{} : Spelling{end + 1};
}

/// Only HTML's own names, since a line may hold "<stderr>" or "vector<int>".
Spelling html_tag(std::string_view text) {
  constexpr size_t kLongestTag = 512;
  text = text.substr(0, kLongestTag);
  const size_t start = text.starts_with("</") ? 2 : 1;
  const size_t end = text.find_first_of("<>", start);
  if (end == std::string_view::npos || text[end] != '>') return {};
  std::string name(text.substr(start, text.find_first_of(" />", start) - start));
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (is_listed(name, " br p div pre li tr table body html head title ")) return {end + 1, '\n'};
  if (is_listed(name, " td th ")) return {end + 1, ' '};
  return is_listed(name, " span font a b i u em strong code tt samp mark ") ? Spelling{end + 1} : Spelling{};
}

Spelling spelling_at(std::string_view text, char previous) {
  switch (text.front()) {
    case '<': return html_tag(text);
    case '[': return previous != '\x1b' ? bare_colour(text) : Spelling{};
    case '\\':
    case '#':
    case '&':
    case '^':
    case 'E':
    case '\xe2':
    case '\xef':
      for (const auto read : {shown_escape, named_character, numbered_character}) {
        if (const Spelling spelling = read(text); spelling.length != 0) return spelling;
      }
      return {};
    default: return {};
  }
}

}  // namespace

std::string as_printed(std::string_view saved) {
  constexpr int kMostRecords = 3;  // A program's own JSON, in Docker's, in a collector's.
  std::string message;
  for (int depth = 0; depth < kMostRecords; ++depth) {
    std::optional<std::string> inner = without_record(saved);
    if (!inner) break;
    saved = message = std::move(*inner);
  }
  std::string printed;
  printed.reserve(saved.size());
  while (!saved.empty()) {
    const Spelling spelling = spelling_at(saved, printed.empty() ? '\0' : printed.back());
    if (spelling.length == 0 || spelling.character) printed += spelling.character.value_or(saved.front());
    saved.remove_prefix(std::max<size_t>(spelling.length, 1));
  }
  return printed;
}

}  // namespace rdmatrace::rules::saw
