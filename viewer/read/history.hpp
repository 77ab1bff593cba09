// What a process's QPs carried over time, by the recorder's samples. It reaches back further than the records do.
#pragma once

#include <unordered_map>

#include "tracer/format/history.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::read {

/// A queue's totals at `until`. What they rose by since the sample before was done between `from` and `until`.
struct Sample {
  Time from = 0;  // 0 if the samples before it are lost.
  Time until = 0;
  format::TrafficTotals totals{};
};

/// False for a trace whose recorder kept no history, or that has no traffic.
bool has_history(const Trace& trace);

/// By QP, and for format::kAllQps and kAllCqs. Each list is in order of time, its totals never fall, and for a queue
/// that was alive when the trace was read it ends with the totals of that moment.
std::unordered_map<ObjectId, std::vector<Sample>> read_history(const Trace& trace);

}  // namespace rdmatrace::read
