// The rank that the others wait for, step after step. It is the one that never waits itself. No clocks are compared.
#include <cmath>

#include "viewer/rules/pace/pace.hpp"

namespace rdmatrace::rules {
namespace {

struct Rank {
  const Process* process;
  Time span;     // From its first connection to its last progress, less its set-up.
  Time waited;   // On its CQs.
  Time away;     // In its own code, between its calls.
  Time one_off;  // In its few longest pauses.
  Time delayed;  // Neither waiting nor away, as when it has lost its CPU while it polled.
};

std::optional<Rank> measure(const Process& process, const stats::Pace& pace) {
  if (pace.steps < kStepsToCompare || pace.last <= pace.first || process.hides_traffic) return std::nullopt;
  Time began = pace.first;
  for (const auto& qp : process.qps) began = std::min(began, qp->connected ? qp->connected->time : began);
  const Time lead_in = pace.first - began;
  const Time with_traffic = pace.last - pace.first - pace.set_up_ns;
  if (with_traffic <= 0) return std::nullopt;
  // The traffic that the trace still holds stands for what was overwritten. If none was, the time before the first
  // completion counts only as far as it can have been a wait.
  const bool is_overwritten = pace.is_partial;
  const Time span = with_traffic + (is_overwritten ? lead_in : std::min(lead_in, time_spent_waiting(process)));
  const double scale = is_overwritten ? static_cast<double>(span) / static_cast<double>(with_traffic) : 1;
  const auto scaled = [&](Time time) { return static_cast<Time>(static_cast<double>(time) * scale); };
  const Time waited = std::min(time_spent_waiting(process), span);
  const Time away = std::min(scaled(pace.before_posts_ns + pace.before_late_polls_ns), span - waited);
  Time one_off = 0;
  for (const stats::Pause& pause : pace.longest_in_own_code) one_off += pause.duration_ns;
  return Rank{&process, span, waited, away, scaled(one_off), scaled(with_traffic) - waited - away};
}

int percent(Time part, Time whole) {
  return static_cast<int>(std::lround(100 * static_cast<double>(part) / static_cast<double>(whole)));
}

Verdict straggler_among(const Context& context, const Processes& launch) {
  std::vector<Rank> ranks;
  for (const Process* process : launch) {
    if (const auto rank = measure(*process, Timing::of(context).pace(*process))) ranks.push_back(*rank);
  }
  if (ranks.size() < 2 || 2 * ranks.size() <= launch.size()) return std::nullopt;
  std::ranges::sort(ranks, {}, &Rank::waited);
  const auto usual = [&](Time Rank::*part) {
    std::vector<Time> values;
    for (const Rank& rank : std::span(ranks).subspan(ranks.size() / 2)) values.push_back(rank.*part);
    return lower_median(std::move(values));
  };
  const Time span = usual(&Rank::span);
  const Time usual_wait = usual(&Rank::waited);
  const Time usual_away = usual(&Rank::away);
  const auto held_others_up = [&](const Rank& rank) {
    const Time lost = usual_wait - rank.waited;
    const Time extra = rank.away - usual_away;
    const auto repeated = static_cast<double>(std::min(lost, extra) - rank.one_off);
    return repeated >= kStragglerShare * static_cast<double>(span) && extra > 2 * rank.delayed;
  };
  if (span < kShortestRunToCompare) return std::nullopt;
  const auto others = std::stable_partition(ranks.begin(), ranks.end(), held_others_up);
  if (others == ranks.begin()) return std::nullopt;

  Processes slow;
  Processes waiting;
  for (auto rank = ranks.begin(); rank != ranks.end(); ++rank)
    (rank < others ? slow : waiting).push_back(rank->process);
  const Rank& slowest = ranks.front();
  const Time lost = std::min(usual_wait - slowest.waited, slowest.away - usual_away);
  const stats::Pause& pause = Timing::of(context).pace(*slowest.process).longest_in_own_code.back();
  return Finding{
      .rule = Rule::Straggler,
      .cause =
          fmt::format("{} waited for {} for {}% of the run: {} of {}", processes_text(waiting), processes_text(slow),
                      percent(lost, span), base::duration_text(lost), base::duration_text(span)),
      .evidence = {fmt::format("it waited on its CQs for {}% of the time, and most other ranks for {}%",
                               percent(slowest.waited, span), percent(usual_wait, span)),
                   fmt::format("it spent {} in its own code between calls, and most other ranks {}",
                               base::duration_text(slowest.away), base::duration_text(usual_away)),
                   fmt::format("one such pause lasted {}, and ended {}", base::duration_text(pause.duration_ns),
                               context.when_and_where(*slowest.process, {pause.ended, pause.site}))},
      .fix = fmt::format("the time is lost in that rank and not on the network: on {}, look for uneven work, slow I/O, "
                         "a throttled GPU or another process on its CPU",
                         base::printable(slowest.process->trace->process().host)),
      .values = {{"waited_ns", lost}, {"run_ns", span}},
      .process = slowest.process,
      .culprits = slow,
      .act = fmt::format("kept the other ranks waiting for {}% of the run", percent(lost, span)),
      .noticed = slowest.process->last_progress};
}

}  // namespace

Time time_spent_waiting(const Process& process) {
  Time waited = 0;
  // One loop polls several CQs, so their times are not added.
  for (const auto& [id, cq] : process.cqs) {
    const Time after_progress = std::max<Time>(cq.last_empty_poll.time - process.last_progress, 0);
    waited = std::max(waited, process.trace->clock().duration(cq.polling_ticks) - after_progress);
  }
  const auto& calls = process.trace->schema().calls();
  const auto sleep = std::ranges::find(calls, CallId::ibv_get_cq_event, &read::CallType::id);
  if (sleep == calls.end()) return waited;
  return std::max(waited, process.trace->counts()[sleep - calls.begin()].total_ns.value_or(0));
}

void find_stragglers(const Context& context, Findings& findings) {
  // The time spent waiting is a total for the whole run.
  if (context.job.since() != 0 || context.job.until() != read::kEndOfTime) return;
  for (const Processes& ranks : context.job.launches()) {
    if (Verdict verdict = straggler_among(context, ranks)) findings.push_back(std::move(*verdict));
  }
}

}  // namespace rdmatrace::rules
