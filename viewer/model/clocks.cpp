// Estimates how far each host's clock is off, so that the events of a whole job can be put in order.
#include <algorithm>
#include <cstdlib>

#include "viewer/model/job.hpp"

namespace rdmatrace::model {
namespace {

/// An estimate from a connection is off by as much as a process was delayed. Below this, the clocks are trusted more.
constexpr Time kConnectionError = 1'000'000'000;
/// The same for an estimate from the first calls of a job's ranks, some of which may first load much else.
constexpr Time kStartError = Time{30} * 1'000'000'000;

/// The processes of one boot of one host.
struct Host {
  std::vector<const Process*> processes;
  std::optional<Time> offset;
};

Time unless_within(Time error, Time offset) {
  return std::abs(offset) < error ? 0 : std::clamp(offset, -read::kEndOfTime / 2, read::kEndOfTime / 2);
}

/// Gives an offset to every host that connections lead to from `first`.
void align_connected(Host& first, const std::vector<Host*>& host_of) {
  std::vector<Host*> reached = {&first};
  for (size_t next = 0; next < reached.size(); ++next) {
    const Host& host = *reached[next];
    std::unordered_map<Host*, std::vector<Time>> estimates;
    const size_t known = reached.size();
    for (const Process* process : host.processes) {
      for (const auto& qp : process->qps) {
        Host* other = qp->peer != nullptr && qp->peer->connected ? host_of[qp->peer->process->index] : nullptr;
        if (other == nullptr || other->offset) continue;
        if (!estimates.contains(other)) reached.push_back(other);
        const Time then = qp->peer->life.made.time;
        estimates[other].push_back(on_clock_of(*qp, *qp->peer, then) - then);
      }
    }
    for (Host* other : std::span(reached).subspan(known)) {
      std::vector<Time>& all = estimates[other];
      std::sort(all.begin(), all.end());
      other->offset = unless_within(kConnectionError, host.offset.value_or(0) + all[all.size() / 2]);
    }
  }
}

}  // namespace

void Job::align_clocks() {
  std::map<std::pair<std::string, decltype(format::FileHeader::boot_id)>, Host> hosts;
  std::vector<Host*> host_of;
  for (const Process& process : processes_) {
    host_of.push_back(&hosts[{process.trace->process().host, process.trace->header().boot_id}]);
    host_of.back()->processes.push_back(&process);
  }
  std::map<std::string, Time> job_starts;
  for (const Process& process : processes_) {
    Host& host = *host_of[process.index];
    const std::string& job = process.trace->process().job;
    if (!host.offset) {
      const auto start = job.empty() ? job_starts.end() : job_starts.find(job);
      host.offset = start != job_starts.end() ? unless_within(kStartError, start->second - process.trace->start()) : 0;
      align_connected(host, host_of);
    }
    clock_offsets_.push_back(host.offset.value_or(0));
    job_starts.try_emplace(job, common_time(process, process.trace->start()));
  }
}

}  // namespace rdmatrace::model
