// The few processes that are unlike the rest of their job.
#pragma once

#include "viewer/views/summary/summary.hpp"

namespace rdmatrace::summary {

struct Outlier {
  std::string_view kind;  // "setting", "ending", "failures", "latency", "traffic" or "rate".
  Processes processes;
  std::string text;  // What they did, beside what is usual. Safe to print.
};

/// None in a job too small to have a usual process.
std::vector<Outlier> outliers(const Summary& summary);

}  // namespace rdmatrace::summary
