// A time in the middle of a run in which no process moved, after which the traffic went on.
#include "viewer/rules/hangs/standstill.hpp"
#include "viewer/rules/pace/pace.hpp"

namespace rdmatrace::rules {
namespace {

/// The one rank that did not wait through the stall, while most did.
const Process* awaited_rank(const Processes& members, Time lasted) {
  Processes absent;
  std::copy_if(members.begin(), members.end(), std::back_inserter(absent),
               [&](const Process* member) { return time_spent_waiting(*member) < lasted / 4; });
  return absent.size() == 1 && members.size() > 1 && absent.front()->rank() ? absent.front() : nullptr;
}

Verdict stall_of(const Context& context, const Processes& group) {
  Processes members;
  const Process* first_to_move = nullptr;
  Time began = 0;
  Time ended = read::kEndOfTime;
  for (const Process* process : group) {
    const stats::Pace& pace = Timing::of(context).pace(*process);
    if (pace.steps == 0) continue;  // The target of reads and writes.
    const stats::Pause& pause = pace.longest[0];
    if (pause.before < kStepsToCompare / 2 || pause.duration_ns < kStallFactor * pace.longest[1].duration_ns)
      return std::nullopt;
    const Time end = context.job.common_time(*process, pause.ended);
    if (end < ended) first_to_move = process;
    ended = std::min(ended, end);
    began = std::max(began, end - pause.duration_ns);
    members.push_back(process);
  }
  const Time lasted = ended - began;
  if (first_to_move == nullptr || lasted < kShortestStall || ended < context.job.since()) return std::nullopt;

  const Process* awaited = awaited_rank(members, lasted);
  const Process& shown = awaited != nullptr ? *awaited : *first_to_move;
  const stats::Pause& pause = Timing::of(context).longest(shown);
  Finding finding = {
      .rule = Rule::Stall,
      .reason = fmt::format("nothing moved from {} to {}, for {}", context.when(pause.ended - lasted),
                            context.when(pause.ended), base::duration_text(lasted)),
      .cause = awaited != nullptr
                   ? fmt::format("the other ranks waited on their CQs, and {} did not", process_text(*awaited))
                   : "the trace does not tell whether the program computed, had no work, or was held up",
      .evidence = {fmt::format("the next longest pause of {} was {}", process_text(shown),
                               base::duration_text(Timing::of(context).pace(shown).longest[1].duration_ns))},
      .fix = "nothing, if that was a checkpoint or the like; otherwise read the system's logs of that time",
      .values = {{"stalled_ns", lasted}},
      .process = &shown,
      .at = {pause.ended, pause.site},
      .noticed = pause.ended};
  if (awaited != nullptr && lasted >= context.hang_after.value_or(kHangAfter)) {
    finding.severity = Severity::Warning;
    finding.likely = true;
    finding.culprits = Processes{awaited};
    finding.blames = awaited;
  }
  return finding;
}

}  // namespace

void find_stalls(const Context& context, Findings& findings) {
  const std::set<const Process*> failed = affected_by_errors(findings);
  for (const Processes& group : groups_of(context.job)) {
    if (std::any_of(group.begin(), group.end(), [&](const Process* each) { return failed.contains(each); })) continue;
    if (Verdict verdict = stall_of(context, group)) findings.push_back(std::move(*verdict));
  }
}

}  // namespace rdmatrace::rules
