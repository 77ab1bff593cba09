// The error and congestion counters that rose on the ports which a job used.
#pragma once

#include "viewer/stats/figures.hpp"

namespace rdmatrace::stats {

/// A port's counters are shared by every program on its host. The strings are untrusted.
struct CounterRise {
  std::string host;
  std::string device;
  uint32_t port = 0;
  std::string name;
  uint64_t rise = 0;
};

/// From what `run` sampled, and what the recorder read at failures. Errors come before congestion, and then the largest
/// first. A rise counts in full if the two samples around it overlap the window.
std::vector<CounterRise> counters_that_rose(const Processes& processes, Time since, Time until);

}  // namespace rdmatrace::stats
