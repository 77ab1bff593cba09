// Which moment and which processes a report looks at closely.
#pragma once

#include "viewer/rules/diagnose.hpp"

namespace rdmatrace::report {

using read::Time;

inline constexpr size_t kMostFindings = 100;

struct Lane {
  const model::Process* process = nullptr;
  Time shift = 0;  // Added to one of its times, it gives that of the first lane's clock.
};

struct Focus {
  const rules::Finding* finding = nullptr;             // The first error or warning.
  Time time = 0;                                       // Of that finding, or else `end`; on the first lane's clock.
  std::vector<Lane> lanes;                             // The finding's process, then the nearest by connections.
  std::set<const model::Process*> involved;            // Those that an error or a warning names.
  std::multimap<const model::Process*, Time> moments;  // Of the first findings, each on its own process's clock.

  [[nodiscard]] const Lane* lane_of(const model::Process& process) const;
};

Focus focus_of(const model::Job& job, const rules::Diagnosis& diagnosis, Time end);

}  // namespace rdmatrace::report
