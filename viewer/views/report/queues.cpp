#include "viewer/views/report/queues.hpp"

#include <algorithm>

namespace rdmatrace::report {
namespace {

constexpr read::Time kMostSteps = 64;
constexpr size_t kMostSeries = 16384;

}  // namespace

QueueSeries::Step& QueueSeries::at(read::Time time) {
  if (steps.empty()) from = time;
  const read::Time offset = std::max<read::Time>(time - from, 0);
  for (; offset / step_ns >= kMostSteps; step_ns *= 2) {
    std::vector<Step> joined((steps.size() + 1) / 2);
    for (size_t index = 0; index < steps.size(); ++index) {
      Step& into = joined[index / 2];
      into.depth = std::max(into.depth, steps[index].depth);
      into.timed += steps[index].timed;
      into.total_ns += steps[index].total_ns;
      into.longest_ns = std::max(into.longest_ns, steps[index].longest_ns);
    }
    steps = std::move(joined);
  }
  steps.resize(std::max<size_t>(steps.size(), offset / step_ns + 1));
  return steps[offset / step_ns];
}

QueueWatcher::QueueWatcher(size_t processes, read::Time since)
    : per_process_(std::max<size_t>(kMostSeries / std::max<size_t>(processes, 1), 2)), since_(since) {}

void QueueWatcher::before_post(const model::Qp& qp, const model::Work& work) {
  if (work.is_receive || work.posted.time < since_) return;
  QueueSeries::Step& step = open_[qp.id].at(work.posted.time);
  step.depth = std::max<uint64_t>(step.depth, qp.sends.pending.size() + 1);
}

void QueueWatcher::completed(const model::Qp& qp, const model::Work& work, const read::Event& poll,
                             const read::Completion& wc) {
  if (work.is_receive || wc.status != IBV_WC_SUCCESS || poll.start < since_) return;
  QueueSeries::Step& step = open_[qp.id].at(poll.start);
  const read::Time latency_ns = std::max<read::Time>(poll.start - work.posted.time, 0);
  step.depth = std::max<uint64_t>(step.depth, qp.sends.pending.size());
  ++step.timed;
  step.total_ns += static_cast<double>(latency_ns);
  step.longest_ns = std::max(step.longest_ns, latency_ns);
}

void QueueWatcher::closed(const model::Qp& qp) {
  auto series = open_.extract(qp.id);
  if (series.empty()) return;
  closed_.emplace(Rank{qp.first_error() != nullptr, qp.counts.sends},
                  std::pair(key_of(qp), std::move(series.mapped())));
  if (closed_.size() > per_process_) closed_.erase(closed_.begin());
}

void QueueWatcher::finished(const model::Process& /*process*/) {
  for (auto& [rank, series] : closed_) kept_.insert(std::move(series));
  closed_.clear();
  open_.clear();
}

const QueueSeries* QueueWatcher::series_of(const model::Qp& qp) const {
  const auto found = kept_.find(key_of(qp));
  return found != kept_.end() ? &found->second : nullptr;
}

}  // namespace rdmatrace::report
