// Finds a completion's request among those that a queue still holds.
#pragma once

#include "viewer/model/qp.hpp"

namespace rdmatrace::model {

/// How far from the front of a queue a wr_id is looked for.
constexpr size_t kSearchDepth = 1024;
constexpr size_t kNone = SIZE_MAX;

inline int32_t distance(uint32_t from, uint32_t to) { return static_cast<int32_t>(to - from); }

/// The first request with that wr_id. Only a signalled one can complete with success.
inline size_t find_by_id(const WorkQueue& queue, uint64_t wr_id, bool must_be_signalled) {
  const auto pending = queue.pending.items();
  for (size_t i = 0, tried = 0; i < pending.size() && tried < kSearchDepth; ++i) {
    if (must_be_signalled && !pending[i].is_signalled) continue;
    if (pending[i].request.wr_id == wr_id) return i;
    ++tried;
  }
  return kNone;
}

/// How many requests stand before the one that is signalled as number `index`.
inline size_t count_before(const WorkQueue& queue, uint32_t index) {
  const auto pending = queue.pending.items();
  size_t count = 0;
  for (; count < pending.size(); ++count) {
    const int32_t ahead = distance(index, pending[count].signalled_index);
    if (ahead > 0 || (ahead == 0 && pending[count].is_signalled)) break;
  }
  return count;
}

}  // namespace rdmatrace::model
