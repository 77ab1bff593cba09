// Runs that have no error and must not be called clean, because the answer may lie in what the trace does not hold.
#include <csignal>

#include "viewer/rules/hangs/standstill.hpp"
#include "viewer/rules/misuse/destroyed.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kPlacesShown = 4;

std::string subject_text(const Processes& processes) {
  return processes.size() == 1 ? process_text(*processes.front()) : "each of " + processes_text(processes);
}

std::string place_text(const Context& context, const Process& process) {
  if (const std::optional<Wait> wait = wait_of(process); wait && wait->is_long)
    return fmt::format("{} {}, {}", process_text(process), wait->text(), context.when_and_where(process, wait->at));
  for (const Call& call : process.unfinished) {
    if (call.depth == 0 && call.tid == process.last_action.tid)
      return fmt::format("{} was in {}, called {}", process_text(process), call.name(),
                         context.when_and_where(process, call.at));
  }
  return last_action_text(context, process);
}

/// A server that is shut down while it idles is alone in that: its clients have left, or go on.
Verdict ended_in_standstill(const Context& context, const Processes& group) {
  Time moved = 0;
  Time ended = read::kEndOfTime;
  for (const Process* process : group) {
    if (process->fate() != Fate::ToldToStop || !process->sees_end || !process->sees_traffic || process->hides_traffic)
      return std::nullopt;
    moved = std::max(moved, context.job.common_time(*process, process->last_progress));
    ended = std::min(ended, context.job.common_time(*process, process->ending().time.value_or(0)));
  }
  if (group.size() < 2 || moved == 0 || ended - moved < kStuckAfter || ended < context.job.since()) return std::nullopt;
  const Process& first = *group.front();
  Finding finding{.rule = Rule::StoodStill,
                  .reason = fmt::format("{} had carried no traffic for {} when they were told to stop",
                                        processes_text(group), base::duration_text(ended - moved)),
                  .cause = "the trace does not tell whether they were stuck or had other work",
                  .fix = "if they should have been communicating, give --hang-after a shorter time than that",
                  .process = &first,
                  .at = {first.last_progress, 0},
                  .subject = &first,
                  .noticed = first.last_progress,
                  .likewise = group};
  for (const Process* process : std::span(group).first(std::min(group.size(), kPlacesShown)))
    finding.evidence.push_back(place_text(context, *process));
  return finding;
}

}  // namespace

void find_standstills_at_the_end(const Context& context, Findings& findings) {
  std::set<const Process*> explained;
  for (const Finding& finding : findings) {
    if (finding.severity != Severity::Note) explained.insert(finding.process);
  }
  for (const Processes& group : groups_of(context.job)) {
    const bool is_open = std::ranges::none_of(group, [&](const Process* each) { return explained.contains(each); });
    if (Verdict verdict = is_open ? ended_in_standstill(context, group) : std::nullopt)
      findings.push_back(std::move(*verdict));
  }
}

void find_unseen_ends(const Context& context, Findings& findings) {
  Processes cut_short;
  for (const Process& process : context.job.processes()) {
    if (process.trace->has_untimed_loss()) cut_short.push_back(&process);
  }
  if (cut_short.empty()) return;
  const Process& first = *cut_short.front();
  findings.push_back(
      {.rule = Rule::NotSeen,
       .reason = fmt::format("part of the run of {} is not in its trace", subject_text(cut_short)),
       .cause = first.trace->has(format::kStopped) ? "tracing stopped early" : "the file is damaged or cut short",
       .fix = first.trace->has(format::kStopped)
                  ? "remove the reason that the recorder printed on standard error, and run again"
                  : "copy the trace again from its host",
       .process = &first,
       .at = {first.last_seen, 0},
       .noticed = first.last_seen,
       .likewise = cut_short});
}

void find_bad_endings(const Context& context, Findings& findings) {
  std::set<const Process*> explained = affected_by_errors(findings);
  for (const Finding& finding : findings) {
    if (finding.severity == Severity::Error) explained.insert(finding.blames);
  }
  std::map<std::string, Processes> by_ending;
  for (const Process& process : context.job.processes()) {
    const Time end = process.ending().time.value_or(process.last_seen);
    const bool is_bad = process.ended_badly() || process.fate() == Fate::Unrecorded;
    if (is_bad && process.knows_ending && end >= context.job.since() && !explained.contains(&process))
      by_ending[ended_text(process)].push_back(&process);
  }
  for (const auto& [ending, processes] : by_ending) {
    const Process& first = *processes.front();
    const Time end = first.ending().time.value_or(first.last_seen);
    const bool sees_all = !first.hides_traffic && first.sees_traffic && first.sees_calls_from(0);
    findings.push_back(
        {.rule = Rule::EndedBadly,
         .reason = fmt::format("{} {}, with no RDMA failure before it{}", subject_text(processes), ending,
                               sees_all ? "" : " in the calls that were visible"),
         .cause = "no call or request accounts for it, and the contents of messages are not recorded",
         .evidence = {place_text(context, first)},
         .fix = "read the program's own output, and look in the kernel's log (dmesg) and the scheduler's",
         .process = &first,
         .at = {end, 0},
         .subject = &first,
         .noticed = end,
         .likewise = processes});
    Finding& finding = findings.back();
    if (const Verdict stale = first.fate() == Fate::GaveUp ? last_input_was_stale(context, first) : std::nullopt)
      finding.evidence.insert(finding.evidence.end(), {stale->reason, stale->cause});
    if (first.ending().how == read::Ending::How::Signal && first.ending().status == SIGSYS)
      finding.fix =
          "a seccomp filter killed it; the kernel's audit log gives the system call, which may be one of the "
          "recorder's if the filter is stricter than systemd's @system-service";
  }
}

}  // namespace rdmatrace::rules
