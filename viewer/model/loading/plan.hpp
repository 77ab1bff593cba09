// Decides how much of each process of a large job to keep, so that the memory goes to those that the verdict is about.
#pragma once

#include "viewer/model/job.hpp"

namespace rdmatrace::model {

struct Plan {
  Allowance allowance;
  std::optional<std::vector<ObjectId>> kept_qps = {};  // Sorted. Unset if all are kept.

  /// Call it once the process is loaded.
  void leave_out_qps(Process& process) const;
};

/// One for each trace. For a large job it reads the control calls and the latest traffic of each, on all cores.
std::vector<Plan> plan_job(std::span<const read::Trace* const> traces, const LoadOptions& options);

}  // namespace rdmatrace::model
