// What the rules for slow runs share.
#pragma once

#include <algorithm>

#include "viewer/rules/hangs/timing.hpp"

namespace rdmatrace::rules {

/// How long the process polled in vain or slept for a completion, up to its last progress. 0 if that is not recorded.
Time time_spent_waiting(const Process& process);

/// Of two middle values, the lower. `values` must not be empty.
template <class Number>
Number lower_median(std::vector<Number> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace rdmatrace::rules
