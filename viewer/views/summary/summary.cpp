#include "viewer/views/summary/summary.hpp"

#include <algorithm>

#include "viewer/base/error.hpp"
#include "viewer/base/text.hpp"
#include "viewer/model/coverage.hpp"
#include "viewer/views/summary/names.hpp"

namespace rdmatrace::summary {
namespace {

using model::Process;

model::Job load(std::span<const read::Trace* const> traces, model::LoadOptions options,
                const std::unique_ptr<model::Observer>& collector) {
  options.observers.add(*collector);
  return {traces, options};
}

bool has_peer(const model::Qp& qp, const std::string& peer) {
  if (peer == address_text(qp)) return true;
  if (qp.peer == nullptr) return false;
  const read::ProcessInfo& info = qp.peer->process->trace->process();
  return peer == info.host || peer == short_name(*qp.peer->process) || peer == std::to_string(info.pid) ||
         (info.rank && peer == std::to_string(*info.rank));
}

}  // namespace

Summary::Summary(std::span<const read::Trace* const> traces, const model::LoadOptions& options, stats::Wanted wanted)
    : since(options.since),
      until(options.until),
      job(load(traces, options, stats::collect_figures(figures, since, has_window(), std::move(wanted)))),
      end(job.start()),
      blind_spots(model::blind_spots_of(job)) {
  std::stable_sort(figures.slowest.begin(), figures.slowest.end(),
                   [](const SlowCall& a, const SlowCall& b) { return a.duration_ns > b.duration_ns; });
  for (const Process& process : job.processes())
    end = std::max({end, process.last_seen, process.ending().time.value_or(0)});
  for (const ProcessFigures& each : figures.processes) processes.push_back(each.process);
  stats::add_throughput(figures, job);
}

void Summary::keep_peer(const std::string& peer) {
  bool has_any = false;
  for (ProcessFigures& owner : figures.processes) {
    std::erase_if(owner.qps, [&](const QpFigures& each) { return !has_peer(*each.qp, peer); });
    owner.counts = {.exact = true};
    owner.throughput = {};
    for (const QpFigures& each : owner.qps) {
      add(owner.counts, each.counts);
      owner.throughput += each.throughput;
      has_any = true;
    }
  }
  if (!has_any) throw InputError("no QP has the peer " + base::printable(peer) + "; give a rank, pid, host or address");
}

}  // namespace rdmatrace::summary
