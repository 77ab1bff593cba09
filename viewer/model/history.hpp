// What a QP or a process carried, and when. It covers the whole run, however much of the traffic was overwritten.
#pragma once

#include <span>
#include <vector>

#include "viewer/read/clock.hpp"

namespace rdmatrace::model {

/// As in Counts: sends and their bytes when they were posted, and the rest when it was polled.
struct Traffic {
  uint64_t sends = 0;
  uint64_t bytes_sent = 0;
  uint64_t sends_done = 0;
  uint64_t receives_done = 0;
  uint64_t bytes_received = 0;
  uint64_t errors = 0;
  uint64_t empty_polls = 0;  // Only in Process::empty_polls.

  /// In the order of format::TrafficTotals.
  static constexpr std::array kCounters = {&Traffic::sends,         &Traffic::bytes_sent,     &Traffic::sends_done,
                                           &Traffic::receives_done, &Traffic::bytes_received, &Traffic::errors,
                                           &Traffic::empty_polls};
  static Traffic from(const format::TrafficTotals& totals);

  Traffic& operator+=(const Traffic& other);
  /// No counter falls below 0.
  Traffic operator-(const Traffic& other) const;
  bool operator==(const Traffic&) const = default;
};

/// All of `moved` was done between these two times. There may have been pauses within them.
struct Span {
  read::Time from = 0;
  read::Time until = 0;
  Traffic moved;
};

/// Spans in order of time, which do not overlap. Nothing moved between one and the next, so a gap is a proven pause;
/// posting a receive is not movement. A recent span lasts at most about a tenth of a second, and older ones longer.
class History {
 public:
  [[nodiscard]] std::span<const Span> spans() const { return spans_; }
  [[nodiscard]] bool empty() const { return spans_.empty(); }
  /// When the first and the last thing moved; 0 if nothing did.
  [[nodiscard]] read::Time first() const { return empty() ? 0 : spans_.front().from; }
  [[nodiscard]] read::Time last() const { return empty() ? 0 : spans_.back().until; }

  /// A span that lies partly outside the two times counts in proportion.
  [[nodiscard]] Traffic between(read::Time from, read::Time until) const;
  [[nodiscard]] Traffic total() const { return between(0, read::kEndOfTime); }

  /// Adds what one record did.
  void add(read::Time time, const Traffic& moved);
  /// Adds a span at the end. An empty one is left out.
  void append(Span span);
  /// Moves the times of all spans to within these two.
  void confine(read::Time from, read::Time until);
  /// Joins neighbours, the old before the recent, until at most so many spans are left.
  void coarsen(size_t most);

 private:
  std::vector<Span> spans_;
};

}  // namespace rdmatrace::model
