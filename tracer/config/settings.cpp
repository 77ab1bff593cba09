#include "tracer/config/settings.hpp"

#include <algorithm>
#include <charconv>

namespace rdmatrace::config {
namespace {

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool is_word(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) {
    return std::equal(text.begin(), text.end(), word.begin(), word.end(), [](char a, char b) { return lower(a) == b; });
  });
}

/// Environment files written on other systems leave spaces and carriage returns around a value.
std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

template <std::string Settings::*Member>
bool text(std::string_view value, Settings& into) {
  into.*Member = value;
  return true;
}

template <bool Settings::*Member>
bool on_or_off(std::string_view value, Settings& into) {
  const bool on = is_word(value, {"1", "on", "yes", "true"});
  if (!on && !is_word(value, {"0", "off", "no", "false"})) return false;
  into.*Member = on;
  return true;
}

template <uint64_t Settings::*Member, uint64_t Least = 0>
bool size(std::string_view value, Settings& into) {
  const std::optional<uint64_t> bytes = parse_size(value);
  if (!bytes || *bytes < Least) return false;
  into.*Member = *bytes;
  return true;
}

bool what_to_record(std::string_view value, Settings& into) {
  if (!is_word(value, {"all", "control"})) return false;
  into.control_only = is_word(value, {"control"});
  return true;
}

bool file_mode(std::string_view value, Settings& into) {
  unsigned mode = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), mode, 8);
  if (error != std::errc{} || end != value.end() || (mode & ~0066U) != 0600) return false;
  into.mode = mode;
  return true;
}

bool run_name(std::string_view value, Settings& into) {
  if (value.size() > 100 || value.front() == '.' || value.find('/') != std::string_view::npos) return false;
  into.run = value;
  return true;
}

constexpr std::string_view kSwitch = "1 or 0";
constexpr std::string_view kSize = "a size such as 512M or 2G";

constexpr Setting kSettings[] = {
    {"DIR", "DIR", "Write traces to DIR, not to a new folder under the default one", "a folder", text<&Settings::dir>},
    {"SIZE", "SIZE", "Cap each trace at SIZE (64M), then overwrite the oldest traffic",
     "a size of 256K or more, or unlimited", size<&Settings::size, kSmallestTrace>},
    {"RECORD", "WHAT", "Record all calls, or only control calls (all, control)", "all or control", what_to_record},
    {"MODE", "MODE", "Give traces this file mode (0600)", "an octal mode such as 0600 or 0640", file_mode},
    {"LOG", "WHERE", "Log failures as they happen, to stderr, syslog or a file", "stderr, syslog or a path",
     text<&Settings::log>},
    {"SIGNALS", "0|1", "Record fatal signals that the program leaves at their default action (1)", kSwitch,
     on_or_off<&Settings::signals>},
    {"STACKS", "0|1", "Record stacks at failures and where objects are made (1)", kSwitch,
     on_or_off<&Settings::stacks>},
    {"PRIVATE_DATA", "0|1", "Record the bytes of private_data, which may be secret (0)", kSwitch,
     on_or_off<&Settings::private_data>},
    {"INJECT", "RULES", "Make calls fail or wait, as in ibv_reg_mr:error=ENOMEM:when=2", "rules",
     text<&Settings::inject>},
    {"HOME", "DIR", "Use DIR as the default folder (/var/tmp/rdmatrace-$UID)", "a folder", text<&Settings::home>},
    {"RUN", "NAME", "Call this run's folder NAME", "a name with no slash", run_name},
    {"BUDGET", "SIZE", "Remove old runs when the default folder holds more than SIZE (2G)", kSize,
     size<&Settings::budget>},
    {"MIN_FREE", "SIZE", "Leave SIZE free on the default folder's disk (256M)", kSize, size<&Settings::min_free>},
};

}  // namespace

std::span<const Setting> all_settings() { return kSettings; }

std::optional<uint64_t> parse_size(std::string_view text) {
  if (is_word(text, {"unlimited"})) return kUnlimited;
  uint64_t whole = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), whole);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(end - text.begin());

  double fraction = 0;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    for (double place = 0.1; !text.empty() && text.front() >= '0' && text.front() <= '9'; place /= 10) {
      fraction += place * (text.front() - '0');
      text.remove_prefix(1);
    }
  }
  text = trimmed(text);
  const size_t unit = text.empty() ? std::string_view::npos : std::string_view("kmgt").find(lower(text.front()));
  const size_t shift = unit == std::string_view::npos ? 0 : 10 * (unit + 1);
  const bool known_unit = shift == 0 ? is_word(text, {"", "b"}) : is_word(text.substr(1), {"", "b", "ib"});
  if (!known_unit || whole >= uint64_t{1} << (62 - shift)) return std::nullopt;
  return (whole << shift) + static_cast<uint64_t>(fraction * static_cast<double>(uint64_t{1} << shift));
}

std::string apply_variable(std::string_view assignment, Settings& into) {
  const size_t equals = assignment.find('=');
  if (!assignment.starts_with(kVariablePrefix) || equals == std::string_view::npos) return {};
  const std::string_view variable = assignment.substr(0, equals);
  const std::string_view value = trimmed(assignment.substr(equals + 1));
  for (const Setting& setting : kSettings) {
    if (setting.name != variable.substr(kVariablePrefix.size())) continue;
    if (value.empty() || setting.parse(value, into)) return {};
    return std::string("ignoring ")
        .append(variable)
        .append("=")
        .append(value)
        .append(": expected ")
        .append(setting.expected);
  }
  return std::string("ignoring ").append(variable).append(": there is no such setting");
}

}  // namespace rdmatrace::config
