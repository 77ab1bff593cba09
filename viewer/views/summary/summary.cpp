#include "viewer/views/summary/summary.hpp"

#include <algorithm>

#include "viewer/model/coverage.hpp"

namespace rdmatrace::summary {
namespace {

using model::Process;

model::Job load(std::span<const read::Trace* const> traces, model::LoadOptions options,
                const std::unique_ptr<model::Observer>& collector) {
  options.observers.add(*collector);
  return {traces, options};
}

}  // namespace

Summary::Summary(std::span<const read::Trace* const> traces, const model::LoadOptions& options)
    : since(options.since),
      until(options.until),
      job(load(traces, options, stats::collect_figures(figures, since, has_window()))),
      end(job.start()),
      blind_spots(model::blind_spots_of(job)) {
  std::stable_sort(figures.slowest.begin(), figures.slowest.end(),
                   [](const SlowCall& a, const SlowCall& b) { return a.duration_ns > b.duration_ns; });
  for (const Process& process : job.processes())
    end = std::max({end, process.last_seen, process.ending().time.value_or(0)});
}

}  // namespace rdmatrace::summary
