// The formats of `rdmatrace export`. Both go through one process at a time, so memory does not grow with the job.
#pragma once

#include <span>

#include "viewer/base/output.hpp"
#include "viewer/base/progress.hpp"
#include "viewer/read/trace.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::exports {

struct Job {
  std::span<const read::Trace* const> traces;
  symbols::Symbolizer& symbolizer;
  read::Time start;
  read::Time since;
  read::Time until;
  base::Progress& progress;  // Counts bytes of records.

  [[nodiscard]] bool includes(read::Time time) const { return time >= since && time <= until; }
};

/// Writes all four tables into `folder`, or none. `inputs` are the files that must not be overwritten.
void write_csv(const Job& job, const std::string& folder, const std::vector<std::string>& inputs);

void write_perfetto(const Job& job, base::Output& out);

}  // namespace rdmatrace::exports
