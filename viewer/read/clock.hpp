#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "tracer/format/layout.hpp"

namespace rdmatrace::read {

/// Nanoseconds since the epoch, by the clock of the traced host. Never negative, and two can be added.
using Time = int64_t;
inline constexpr Time kEndOfTime = (Time{1} << 62) - 1;
inline constexpr Time kMillisecond = 1'000'000;
inline constexpr Time kSecond = 1000 * kMillisecond;

/// By this machine's clock.
inline Time now() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

/// Turns a trace's ticks into wall-clock time. Two anchors give the rate, and the later one the offset.
class Clock {
 public:
  Clock() = default;
  Clock(const format::Anchor& first, const format::Anchor& latest)
      : ticks_(latest.ticks), time_(std::clamp<Time>(latest.realtime_ns, 0, kEndOfTime)) {
    if (latest.ticks <= first.ticks || latest.monotonic_ns <= first.monotonic_ns) return;
    span_ticks_ = latest.ticks - first.ticks;
    const auto span_ns = static_cast<uint64_t>(latest.monotonic_ns) - static_cast<uint64_t>(first.monotonic_ns);
    ns_per_tick_ = static_cast<double>(span_ns) / static_cast<double>(span_ticks_);
  }

  [[nodiscard]] Time time(uint64_t ticks) const {
    constexpr auto kLimit = static_cast<double>(kEndOfTime) / 2;
    const double elapsed = static_cast<double>(static_cast<int64_t>(ticks - ticks_)) * ns_per_tick_;
    return std::clamp<Time>(time_ + static_cast<Time>(std::clamp(elapsed, -kLimit, kLimit)), 0, kEndOfTime);
  }

  /// The nanoseconds that so many ticks last.
  [[nodiscard]] Time duration(uint64_t ticks) const {
    return static_cast<Time>(std::min(static_cast<double>(ticks) * ns_per_tick_, static_cast<double>(kEndOfTime) / 2));
  }

  /// The longer this is, the more exact the rate.
  [[nodiscard]] uint64_t span_ticks() const { return span_ticks_; }

 private:
  uint64_t ticks_ = 0;
  Time time_ = 0;
  uint64_t span_ticks_ = 0;
  double ns_per_tick_ = 1;
};

}  // namespace rdmatrace::read
