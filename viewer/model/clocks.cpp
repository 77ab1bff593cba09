// Estimates how far each host's clock is off, so that the events of a whole job can be put in order.
#include <algorithm>
#include <cstdlib>

#include "viewer/model/job.hpp"

namespace rdmatrace::model {
namespace {

/// The processes of one boot of one host.
struct Host {
  std::vector<const Process*> processes;
  std::optional<Time> offset;
};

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
      const Time offset = host.offset.value_or(0) + all[all.size() / 2];
      other->offset =
          std::abs(offset) < kUsualClockError ? 0 : std::clamp(offset, -read::kEndOfTime / 2, read::kEndOfTime / 2);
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
  for (Host* host : host_of) {
    if (!host->offset) {
      host->offset = 0;
      align_connected(*host, host_of);
    }
    clock_offsets_.push_back(host->offset.value_or(0));
  }
}

}  // namespace rdmatrace::model
