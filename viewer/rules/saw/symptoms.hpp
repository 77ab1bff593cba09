// What each process met, and which finding accounts for it. Folding keeps one finding for a fault, but a line of a log
// is about one process's own view of that fault.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules::saw {

struct Symptom {
  const Finding* own;                // As its rule reported it.
  const Finding* root;               // The finding that it was folded into. For a note that is in none, `own`.
  bool is_consequence;               // As opposed to the root's fault itself, or a repeat of it.
  std::vector<std::string> actions;  // Of the call that failed, and those that failed beneath it.
};

class Symptoms {
 public:
  Symptoms(const model::Job& job, const Findings& unfolded, const Findings& findings);

  [[nodiscard]] const Processes& all_processes() const { return all_; }
  [[nodiscard]] const std::vector<Symptom>& of(const Process& process) const { return by_process_[process.index]; }
  /// The first finding in which the process has any part, other than the notes of a failed call. Null if none.
  [[nodiscard]] const Finding* involving(const Process& process) const { return involving_[process.index]; }

 private:
  Processes all_;
  std::vector<std::vector<Symptom>> by_process_;
  std::vector<const Finding*> involving_;
};

bool is_among(const Process& process, const Processes& sorted);

inline bool is_problem(const Finding* finding) { return finding != nullptr && finding->severity != Severity::Note; }

inline bool is_culprit(const Process& process, const Finding& finding) {
  return finding.culprits && is_among(process, *finding.culprits);
}

}  // namespace rdmatrace::rules::saw
