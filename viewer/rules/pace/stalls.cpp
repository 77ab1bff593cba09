// A time in the middle of a run in which no process moved, after which the traffic went on.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

/// The one rank that did not wait through the stall, while most did.
const Process* awaited_rank(const Processes& members, Time lasted) {
  Processes absent;
  std::ranges::copy_if(members, std::back_inserter(absent),
                       [&](const Process* member) { return stats::time_spent_waiting(*member) < lasted / 4; });
  return absent.size() == 1 && members.size() > 1 && absent.front()->rank() ? absent.front() : nullptr;
}

/// Slurm and mpirun send SIGCONT before they stop a job, so a rank that was stopped goes on for the last moment. The
/// others were waiting for that rank, so it is the first to move.
bool resumed_only_to_be_ended(const Context& context, const Processes& group) {
  return group.size() > 1 && std::ranges::all_of(group, [&](const Process* rank) {
           const stats::Pause& pause = context.pauses.longest(*rank);
           return rank->rank() && rank->fate() != Fate::Running && rank->fate() != Fate::Finished &&
                  pause.duration_ns >= context.hang_limit() && rank->end_time() - pause.ended <= kMpirunReaction;
         });
}

Verdict stall_of(const Context& context, const Processes& group) {
  const bool was_ended = resumed_only_to_be_ended(context, group);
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
    if (!was_ended &&
        (pause.before < kStepsToCompare / 2 || pause.duration_ns < kStallFactor * pace.longest[1].duration_ns))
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

  const Process* awaited = awaited_rank(members, lasted);
  const auto has_its_clock = [&](const Process* each) { return share_a_clock(*first_to_move, *each); };
  if (awaited == nullptr && was_ended && std::ranges::all_of(members, has_its_clock)) awaited = first_to_move;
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
      .noticed = pause.ended};
  if (was_ended) {
    finding.rule = Rule::Hang;
    finding.reason += ", until just before the job was ended";
    finding.cause = "launchers send SIGCONT before they stop a job, so a rank that had been stopped goes on then";
    finding.fix = "find who stopped a rank, with a signal or a debugger";
    finding.affected = members;
  }
  if (was_ended || (awaited != nullptr && lasted >= context.hang_limit())) {
    finding.severity = was_ended ? Severity::Error : Severity::Warning;
    finding.likely = true;
    finding.culprits = Processes(awaited != nullptr ? 1 : 0, awaited);
  }
  if (!was_ended) {
    finding.noticed = pause.ended - lasted;
    finding.over_since = finding.repeated = pause.ended;
    finding.over_because = "the traffic went on";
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
