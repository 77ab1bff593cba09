// A time in the middle of a run in which no process moved, after which the traffic went on.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

/// The one rank that did not wait through the stall, while most did.
const Process* awaited_rank(const Context& context, const Processes& members, Time lasted) {
  Processes absent;
  std::ranges::copy_if(members, std::back_inserter(absent), [&](const Process* member) {
    return stats::most_spent_waiting(*member, context.pauses.longest(*member)) < lasted / 4;
  });
  return absent.size() == 1 && members.size() > 1 && absent.front()->rank() ? absent.front() : nullptr;
}

Verdict stall_of(const Context& context, const Processes& group) {
  Processes members;
  const Process* first_to_move = nullptr;
  Time began = 0;
  Time ended = read::kEndOfTime;
  for (const Process* process : group) {
    const stats::Pace& pace = context.pauses.pace(*process);
    // A server has nothing to do between its clients.
    if (std::ranges::any_of(process->connections, &model::Connection::is_incoming)) return std::nullopt;
    if (pace.steps == 0) continue;  // The target of reads and writes.
    const stats::Pause& pause = pace.longest[0];
    if (pause.before < kStepsToCompare / 2 || pause.duration_ns < kStallFactor * pace.longest[1].duration_ns)
      return std::nullopt;
    // A keepalive is no sign that the work went on.
    const auto is_only_reminded = [&](const auto& qp) {
      return qp->reminders != 0 && qp->asked < pause.ended && model::only_reminded(*qp);
    };
    if (std::ranges::any_of(process->qps, is_only_reminded)) return std::nullopt;
    const auto spans_it = [&](const model::Connection& each) {
      return each.opened <= pause.ended - pause.duration_ns && each.was_open_between(pause.ended, pause.ended);
    };
    if (!process->connections.empty() && std::ranges::none_of(process->connections, spans_it)) return std::nullopt;
    const Time end = context.job.common_time(*process, pause.ended);
    if (end < ended) first_to_move = process;
    ended = std::min(ended, end);
    began = std::max(began, end - pause.duration_ns);
    members.push_back(process);
  }
  const Time lasted = ended - began;
  if (first_to_move == nullptr || lasted < kShortestStall || ended < context.job.since()) return std::nullopt;

  const Process* awaited = awaited_rank(context, members, lasted);
  const Process& shown = awaited != nullptr ? *awaited : *first_to_move;
  const stats::Pause& pause = context.pauses.longest(shown);
  Finding finding = {
      .rule = Rule::Stall,
      .reason = fmt::format("nothing moved from {} to {}, for {}", context.when(pause.ended - lasted),
                            context.when(pause.ended), duration_text(lasted)),
      .cause = awaited != nullptr
                   ? fmt::format("the other ranks waited on their CQs, and {} did not", process_text(*awaited))
                   : "the trace does not tell whether the program computed, had no work, or was held up",
      .evidence = {fmt::format("the next longest pause of {} was {}", process_text(shown),
                               duration_text(context.pauses.pace(shown).longest[1].duration_ns))},
      .values = {{"stalled_ns", lasted}},
      .process = &shown,
      .at = {pause.ended, pause.site},
      .noticed = pause.ended - lasted,
      .repeated = pause.ended,
      .over_since = pause.ended,
      .over_because = "the traffic went on"};
  if (awaited != nullptr && lasted >= context.hang_limit()) {
    finding.severity = Severity::Warning;
    finding.likely = true;
    finding.culprits = Processes{awaited};
  }
  return finding;
}

}  // namespace

void find_stalls(const Context& context, Findings& findings) {
  const std::set<const Process*> failed = affected_by_errors(findings);
  for (const Processes& group : context.job.groups()) {
    if (std::ranges::any_of(group, [&](const Process* each) { return failed.contains(each); })) continue;
    if (Verdict verdict = stall_of(context, group)) findings.push_back(std::move(*verdict));
  }
}

}  // namespace rdmatrace::rules
