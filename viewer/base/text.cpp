#include "viewer/base/text.hpp"

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <ctime>

namespace rdmatrace::base {
namespace {

/// Whether a character of several bytes is a C1 control, a line separator, or changes the direction of text.
bool is_disruptive(std::string_view character) {
  const auto between = [&](std::string_view low, std::string_view high) {
    return character >= low && character <= high;
  };
  return between("\xc2\x80", "\xc2\x9f") || between("\xe2\x80\x8e", "\xe2\x80\x8f") ||
         between("\xe2\x80\xa8", "\xe2\x80\xae") || between("\xe2\x81\xa6", "\xe2\x81\xa9") || character == "\xd8\x9c";
}

/// Three digits at most, and no ".0".
std::string amount(double value, std::string_view unit) {
  std::string number = fmt::format("{:.{}f}", value, value < 100 ? 1 : 0);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return number.append(" ").append(unit);
}

}  // namespace

std::string hex_text(uint64_t number) { return number == 0 ? "0" : fmt::format("{:#x}", number); }

std::string bytes_text(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) text.append({kDigits[byte >> 4], kDigits[byte & 15]});
  return text;
}

size_t utf8_length(std::string_view text) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  unsigned code_point = 0;
  return rapidjson::UTF8<>::Decode(bytes, &code_point) ? bytes.Tell() : 0;
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
    text.remove_prefix(character.size());
    if (length == 1 ? character[0] >= ' ' && character[0] != '\x7f' : length != 0 && !is_disruptive(character)) {
      safe += character;
    } else if (character == "\n" || character == "\t") {
      safe += character == "\n" ? "\\n" : "\\t";
    } else {
      for (const char byte : character) safe.append("\\x").append(bytes_text({&byte, 1}));
    }
  }
  return safe;
}

std::string shell_word(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("%+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string size_text(uint64_t bytes) {
  constexpr std::string_view kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return amount(value, kUnits[unit]);
}

std::string duration_text(int64_t ns) {
  if (ns < 0) return "-" + duration_text(-std::max(ns, -INT64_MAX));
  const auto value = static_cast<double>(ns);
  if (ns < 1000) return amount(value, "ns");
  if (ns < 999'500) return amount(value / 1e3, "us");
  if (ns < 999'500'000) return amount(value / 1e6, "ms");
  const int64_t seconds = ns / 1'000'000'000;
  if (seconds < 120) return amount(value / 1e9, "s");
  if (seconds < 2 * 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  if (seconds < 48 * 3600) return fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{} d {} h", seconds / 86400, seconds / 3600 % 24);
}

std::string count_text(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string wall_text(int64_t ns_since_epoch) {
  const time_t seconds = ns_since_epoch / 1'000'000'000;
  tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{}-{:02}-{:02} {:02}:{:02}:{:02}.{:06}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday,
                     local.tm_hour, local.tm_min, local.tm_sec, ns_since_epoch / 1000 % 1'000'000);
}

std::string signal_name(int signal) {
  // By number, from 1. glibc has no function for this before 2.32.
  constexpr std::string_view kNames[] = {"HUP",  "INT",    "QUIT", "ILL",   "TRAP", "ABRT", "BUS",  "FPE",
                                         "KILL", "USR1",   "SEGV", "USR2",  "PIPE", "ALRM", "TERM", "STKFLT",
                                         "CHLD", "CONT",   "STOP", "TSTP",  "TTIN", "TTOU", "URG",  "XCPU",
                                         "XFSZ", "VTALRM", "PROF", "WINCH", "IO",   "PWR",  "SYS"};
  static_assert(std::size(kNames) == SIGSYS);
  return signal >= 1 && signal <= SIGSYS ? fmt::format("SIG{}", kNames[signal - 1]) : fmt::format("signal {}", signal);
}

}  // namespace rdmatrace::base
