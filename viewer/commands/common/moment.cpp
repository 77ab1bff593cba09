#include "viewer/commands/common/moment.hpp"

#include <ctime>

#include "viewer/base/error.hpp"

namespace rdmatrace::commands {
namespace {

using read::kEndOfTime;
using read::kSecond;
using read::Time;

constexpr int64_t kDay = 86400 * kSecond;

[[noreturn]] void refuse() {
  throw InputError(
      "expected seconds or a duration from the start (1.5, 250ms, 2h), or a time (14:05, 2026-03-01 14:05:09)");
}

std::string_view take_while(std::string_view& text, std::string_view characters) {
  const std::string_view front = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(front.size());
  return front;
}

/// Without floating point, so that a time which `show` printed selects the same call.
int64_t scaled(std::string_view number, int64_t unit) {
  const size_t point = std::min(number.find('.'), number.size());
  if (number.empty() || number == "." || number.find('.', point + 1) != std::string_view::npos) refuse();
  int64_t ns = 0;
  for (const char digit : number.substr(0, point)) {
    if (ns > (kEndOfTime - 9 * unit) / 10) return kEndOfTime;
    ns = ns * 10 + (digit - '0') * unit;
  }
  for (size_t at = point + 1; at < number.size(); ++at) ns += (number[at] - '0') * (unit /= 10);
  return std::min(ns, kEndOfTime);
}

int64_t unit_named(std::string_view name) {
  constexpr std::pair<std::string_view, int64_t> kUnits[] = {
      {"ns", 1},           {"us", 1000},          {"ms", 1'000'000},     {"s", kSecond}, {"", kSecond},
      {"m", 60 * kSecond}, {"min", 60 * kSecond}, {"h", 3600 * kSecond}, {"d", kDay}};
  for (const auto& [known, ns] : kUnits) {
    if (known == name) return ns;
  }
  refuse();
}

int64_t duration(std::string_view text) {
  int64_t ns = 0;
  do {
    const std::string_view number = take_while(text, "0123456789.");
    take_while(text, " ");
    const std::string_view unit = take_while(text, "dhimnsu");
    if (unit.empty() && !text.empty()) refuse();
    ns = std::min(ns + scaled(number, unit_named(unit)), kEndOfTime);
    take_while(text, " ");
  } while (!text.empty());
  return ns;
}

Time time_of(tm date, bool utc) {
  date.tm_isdst = -1;
  return std::clamp<int64_t>(utc ? timegm(&date) : mktime(&date), 0, kEndOfTime / kSecond - 1) * kSecond;
}

}  // namespace

Time positive_duration(const std::string& text) {
  const char* const expected = "expected a duration above 0, such as 500ms, 5s or 10m";
  Time ns = 0;
  try {
    ns = duration(text);
  } catch (const InputError&) {
    throw InputError(expected);
  }
  if (ns == 0) throw InputError(expected);
  return ns;
}

Moment::Moment(const std::string& text) {
  tm date{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%d", &date);
  const bool dated = rest != nullptr;
  if (!dated && text.find(':') == std::string::npos) {
    from_ = text.starts_with('@') ? From::Epoch : From::Start;
    ns_ = duration(std::string_view(text).substr(text.starts_with('@') || text.starts_with('+') ? 1 : 0));
    return;
  }
  rest = !dated ? text.c_str() : *rest == 'T' ? rest + 1 : rest;
  if (*rest != '\0') rest = strptime(rest, "%H:%M", &date);
  if (rest != nullptr && *rest == ':') rest = strptime(rest, ":%S", &date);
  if (rest == nullptr) refuse();
  std::string_view tail = rest;
  if (tail.starts_with('.')) ns_ = scaled(take_while(tail, "0123456789."), kSecond);
  utc_ = tail == "Z";
  if (!utc_ && !tail.empty()) refuse();
  from_ = dated ? From::Epoch : From::Midnight;
  ns_ += dated ? time_of(date, utc_) : ((date.tm_hour * 60 + date.tm_min) * 60 + date.tm_sec) * kSecond;
}

Time Moment::resolve(Time start, Time end) const {
  if (from_ != From::Midnight) return std::min(ns_ + (from_ == From::Start ? start : 0), kEndOfTime);
  const auto on_the_day_of = [&](Time time) {
    const time_t seconds = time / kSecond;
    tm date{};
    utc_ ? gmtime_r(&seconds, &date) : localtime_r(&seconds, &date);
    date.tm_hour = static_cast<int>(ns_ / kSecond / 3600);
    date.tm_min = static_cast<int>(ns_ / kSecond / 60 % 60);
    date.tm_sec = static_cast<int>(ns_ / kSecond % 60);
    return time_of(date, utc_) + ns_ % kSecond;
  };
  const Time on_last_day = on_the_day_of(end);
  const Time day_before = on_the_day_of(end - kDay);
  return on_last_day > end && day_before >= start ? day_before : on_last_day;
}

}  // namespace rdmatrace::commands
