#include "viewer/rules/saw/naming.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>

namespace rdmatrace::rules::saw {
namespace {

/// A log may have the short name of a host where the trace has the full one, or the reverse.
std::string short_host(const std::string& host) {
  std::string name = host.substr(0, host.find('.'));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

}  // namespace

Processes in_both(const Processes& a, const Processes& b) {
  if (a.size() > b.size()) return in_both(b, a);
  Processes both;
  std::copy_if(a.begin(), a.end(), std::back_inserter(both), [&](const Process* each) { return is_among(*each, b); });
  return both;
}

void add_once(Processes& processes, const Process* process) {
  if (processes.empty() || processes.back() != process) processes.push_back(process);
}

Naming::Naming(const Processes& all) {
  for (const Process* process : all) {
    by_pid_[process->trace->process().pid].push_back(process);
    by_host_[short_host(process->trace->process().host)].push_back(process);
    if (const std::optional<int> rank = process->rank()) by_rank_[*rank].push_back(process);
    for (const auto& qp : process->qps) {
      if (qp->failure || !qp->srd_errors.empty()) add_once(by_failed_qp_[qp->qp_num], process);
    }
  }
}

const Processes& Naming::named_by(const Clues& clues) {
  std::vector<const Processes*> groups;
  const auto look_up = [&](const auto& index, const auto& key) {
    if (const auto found = index.find(key); found != index.end()) groups.push_back(&found->second);
  };
  if (clues.pid) look_up(by_pid_, *clues.pid);
  if (clues.rank) look_up(by_rank_, *clues.rank);
  if (clues.qp_num) look_up(by_failed_qp_, *clues.qp_num);
  const bool is_of_untraced_process = groups.empty() && (clues.pid || clues.rank);
  if (!clues.host.empty() && !is_of_untraced_process) look_up(by_host_, short_host(clues.host));

  const Processes*& set = set_by_groups_[groups];
  if (set != nullptr) return *set;
  // Each clue narrows down the ones before it. One that would leave nobody is passed over: a pid may be a container's.
  Processes narrowed;
  const Processes* named = groups.empty() ? &narrowed : groups.front();
  for (size_t next = 1; next < groups.size(); ++next) {
    Processes both = in_both(*named, *groups[next]);
    if (!both.empty()) named = &(narrowed = std::move(both));
  }
  set = &*sets_.insert(*named).first;
  return *set;
}

}  // namespace rdmatrace::rules::saw
