// Totals over time, which outlast the traffic's own records. rdmatrace-format(5) describes them under HISTORY.
#pragma once

#include <algorithm>

#include "tracer/format/layout.hpp"
#include "tracer/format/schema.hpp"

namespace rdmatrace::format {

/// The fields of an entry. A chunk of history is a run of entries, each a field kHistoryEntry.
enum HistoryField : uint8_t {
  kHistoryEntry = 0,
  kHistoryObject = 0,
  kHistoryFrom = 1,     // Ticks since the header's first anchor.
  kHistoryLength = 2,   // Ticks.
  kHistoryIsFirst = 3,  // Its object has no earlier entry in this tier.
  kHistoryTotals = 4,   // And the fields after it, in the order of TrafficTotals.
};

/// A trace has at most so many tiers of history, of which 0 is the finest.
inline constexpr size_t kMaxHistoryTiers = 16;

/// These stand for all of a process's QPs or CQs together, the destroyed ones included.
inline constexpr ObjectId kAllQps = object_id(ObjectKind::Qp, 0);
inline constexpr ObjectId kAllCqs = object_id(ObjectKind::Cq, 0);

/// The totals of a QP or a CQ whose counters are read with counter(lane, index). Other queues have none.
template <class Counter>
TrafficTotals traffic_totals(ObjectId queue, const Counter& counter) {
  if (kind_of(queue) == ObjectKind::Cq) return {0, 0, 0, 0, 0, 0, counter(kPolls, kCount)};
  if (kind_of(queue) != ObjectKind::Qp) return {};
  return {counter(kSends, kCount),
          counter(kSends, kBytes),
          counter(kSendsDone, kCount),
          counter(kReceivesDone, kCount),
          counter(kReceivesDone, kBytes),
          counter(kSendsDone, kErrors),
          0};
}

/// Leaves out of `totals` the sends that are not among the `accepted` requests and bytes.
inline TrafficTotals only_accepted(TrafficTotals totals, const std::array<uint64_t, 2>& accepted) {
  for (size_t i = 0; i < accepted.size(); ++i) totals[i] = std::min(totals[i], accepted[i]);
  return totals;
}

}  // namespace rdmatrace::format
