// Processes that ended badly for no reason that RDMA gives. Such a run must not be called clean.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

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
    const bool is_one = processes.size() == 1;
    const Time end = first.ending().time.value_or(first.last_seen);
    const bool sees_all = !first.hides_traffic && first.sees_traffic && first.sees_calls_from(0);
    findings.push_back(
        {.rule = Rule::EndedBadly,
         .reason = fmt::format("{} {}, with no RDMA failure before it{}",
                               is_one ? process_text(first) : "each of " + processes_text(processes), ending,
                               sees_all ? "" : " in the calls that were visible"),
         .cause = "the trace does not show why",
         .evidence = {last_action_text(context, first)},
         .fix = "read the program's own output, and look in the kernel's log (dmesg) and the scheduler's",
         .process = &first,
         .at = {end, 0},
         .subject = &first,
         .noticed = end,
         .likewise = processes});
  }
}

}  // namespace rdmatrace::rules
