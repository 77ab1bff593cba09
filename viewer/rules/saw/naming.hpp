// Which traced processes a line of a log is about.
#pragma once

#include <map>
#include <set>

#include "viewer/rules/saw/clues.hpp"
#include "viewer/rules/saw/symptoms.hpp"

namespace rdmatrace::rules::saw {

class Naming {
 public:
  explicit Naming(const Processes& all);

  /// The processes that a line names by pid, rank, QP number or host. Empty if it names none that was traced.
  /// Equal sets have the same address, so that the address can be part of a key.
  const Processes& named_by(const Clues& clues);

 private:
  std::map<uint64_t, Processes> by_pid_, by_rank_, by_failed_qp_;
  std::map<std::string, Processes> by_host_;
  std::set<Processes> sets_;
  std::map<std::vector<const Processes*>, const Processes*> set_by_groups_;
};

/// Those in both, in time that grows with the smaller. All three are in the job's order.
Processes in_both(const Processes& a, const Processes& b);

/// Adds `process` unless it is the last one already.
void add_once(Processes& processes, const Process* process);

}  // namespace rdmatrace::rules::saw
