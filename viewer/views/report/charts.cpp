#include "viewer/views/report/charts.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "viewer/views/summary/names.hpp"
#include "viewer/views/summary/write.hpp"

namespace rdmatrace::report {
namespace {

using model::Process;
using read::Time;

constexpr Time kRateSteps = 60;
constexpr size_t kMostBlocks = 32;

/// A history, and what to add to its times to put them on the job's clock.
using Shifted = std::pair<const model::History*, Time>;

template <class Items, class Value>
void write_array(base::Json& json, std::string_view key, const Items& items, const Value& value_of) {
  json.key(key).array([&] {
    for (const auto& item : items) json.value(value_of(item));
  });
}

void write_sum(base::Json& json, const model::Job& job, const std::vector<Shifted>& histories) {
  Time from = read::kEndOfTime;
  Time until = 0;
  for (const auto& [history, shift] : histories) {
    if (history->empty()) continue;
    from = std::min(from, history->first() + shift);
    until = std::max(until, history->last() + shift);
  }
  from = std::max(from, job.since());
  until = std::min(until, job.until());
  if (until <= from) return json.null();
  const Time step_ns = (until - from) / kRateSteps + 1;
  // Totals so far, since rounding each step's share of a span would lose small counts.
  std::vector<model::Traffic> steps(kRateSteps);
  for (const auto& [history, shift] : histories) {
    model::Traffic before;
    for (Time step = 0; step < kRateSteps; ++step) {
      const model::Traffic so_far = history->between(from - shift, from - shift + (step + 1) * step_ns);
      steps[step] += so_far - std::exchange(before, so_far);
    }
  }
  json.object([&] {
    json.field("from", from - job.start());
    json.field("step", step_ns);
    write_array(json, "posted", steps, [](const model::Traffic& each) { return each.bytes_sent; });
    write_array(json, "received", steps, [](const model::Traffic& each) { return each.bytes_received; });
  });
}

}  // namespace

void write_histogram(base::Json& json, const stats::Histogram& histogram, int base, int steps) {
  const auto bin_of = [&](double value) {
    return static_cast<int>(std::ceil(std::log2(value) / std::log2(base) * steps));
  };
  std::map<int, uint64_t> counts;
  for (const auto& [value, count] : histogram.buckets())
    counts[value == 0 ? -1 : bin_of(static_cast<double>(value))] += count;
  json.object([&] {
    summary::write_percentiles(json.key("percentiles"), histogram.percentiles());
    json.field("base", base);
    json.field("steps", steps);
    json.key("bins").array([&] {
      for (const auto& bin : counts) {
        json.array([&] {
          json.value(bin.first);
          json.value(bin.second);
        });
      }
    });
  });
}

void write_rates(base::Json& json, const model::Job& job) {
  std::vector<Shifted> histories;
  for (const Process& process : job.processes())
    histories.emplace_back(&process.history, job.common_time(process, process.last_seen) - process.last_seen);
  write_sum(json, job, histories);
}

void write_rates(base::Json& json, const model::Job& job, const model::Qp& qp) {
  write_sum(json, job, {{&qp.history, 0}});
}

void write_queue(base::Json& json, const model::Job& job, const QueueSeries* series) {
  using Step = QueueSeries::Step;
  if (series == nullptr) return json.null();
  json.object([&] {
    json.field("from", series->from - job.start());
    json.field("step", series->step_ns);
    write_array(json, "depth", series->steps,
                [](const Step& step) { return step.depth != 0 ? std::optional(step.depth) : std::nullopt; });
    write_array(json, "mean", series->steps, [](const Step& step) {
      return step.timed != 0 ? std::optional(std::llround(step.total_ns / static_cast<double>(step.timed)))
                             : std::nullopt;
    });
    write_array(json, "longest", series->steps,
                [](const Step& step) { return step.timed != 0 ? std::optional(step.longest_ns) : std::nullopt; });
  });
}

void write_matrix(base::Json& json, const summary::Summary& summary) {
  summary::Processes ordered = summary.processes;
  std::stable_sort(ordered.begin(), ordered.end(), [](const Process* a, const Process* b) {
    return a->rank().value_or(INT32_MAX) < b->rank().value_or(INT32_MAX);
  });
  const size_t per_block = (ordered.size() + kMostBlocks - 1) / kMostBlocks;
  std::vector<std::pair<const Process*, const Process*>> blocks;  // The first and the last of each.
  std::map<const Process*, size_t> block_of;
  for (const Process* process : ordered) {
    if (block_of.size() % per_block == 0) blocks.emplace_back(process, process);
    blocks.back().second = process;
    block_of[process] = blocks.size() - 1;
  }
  std::vector<uint64_t> bytes(blocks.size() * blocks.size());
  for (const summary::ProcessFigures& owner : summary.figures.processes) {
    for (const summary::QpFigures& each : owner.qps) {
      if (each.qp->peer == nullptr) continue;
      bytes[block_of[owner.process] * blocks.size() + block_of[each.qp->peer->process]] += each.throughput.sent.bytes;
    }
  }
  const auto label = [](const Process* process) {
    return process->rank() ? std::to_string(process->rank().value_or(0)) : summary::short_name(*process);
  };
  json.object([&] {
    write_array(json, "firsts", blocks, [&](const auto& block) { return label(block.first); });
    write_array(json, "lasts", blocks, [&](const auto& block) { return label(block.second); });
    write_array(json, "bytes", bytes, [](uint64_t cell) { return cell; });
  });
}

}  // namespace rdmatrace::report
