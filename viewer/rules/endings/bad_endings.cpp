// The rank that ended first, and runs that have no error but must not be called clean.
#include <csignal>

#include "viewer/describe/blind_spots.hpp"
#include "viewer/rules/endings/crash.hpp"
#include "viewer/rules/hangs/waiting.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kPlacesShown = 4;
constexpr size_t kEndingsShown = 4;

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

/// A note on all of `processes`, placed at the first.
Finding& add_note(Findings& findings, const Processes& processes, Time time, Finding finding) {
  finding.subject = processes.front();
  finding.likewise = processes;
  return add(findings, *processes.front(), {time, 0}, std::move(finding));
}

/// A server that is shut down while it idles is alone in that: its clients have left, or go on.
void find_unexplained_standstill(const Context& context, const Processes& group, Findings& findings) {
  const auto all_are = [&](Fate fate) {
    return std::ranges::all_of(group,
                               [&](const Process* each) { return each->fate() == fate && each->knows(kFinalState); });
  };
  const auto is_hidden = [](const Process* each) { return !each->knows(kAllQueues); };
  const Process& first = *group.front();
  const bool runs = all_are(Fate::Running) && first.rank() && std::ranges::any_of(group, is_hidden);
  if (!runs && !all_are(Fate::ToldToStop)) return;
  Time ended = read::kEndOfTime;
  for (const Process* process : group) ended = std::min(ended, end_of(context.job, *process));
  if (ended < context.job.since()) return;
  if (!runs && context.job.missing_count(first) != 0) {
    add_note(findings, group, ended, missing_ranks(context, first, Rule::NotSeen, "the job was told to stop"));
    return;
  }
  if (first.rank() &&
      std::ranges::any_of(group, [&](const Process* each) { return is_hidden(each) && !each->stillness.is_watched; })) {
    add_note(findings, group, ended,
             {Rule::NotSeen, fmt::format("the traces do not tell whether {} stood still", processes_text(group)),
              "they drive their queues themselves, and nothing watched those",
              "start each rank with `rdmatrace run`; `rdmatrace stacks` shows where they are"});
    return;
  }
  const Time moved = still_since(context, group).value_or(0);
  // Launchers send SIGCONT before they stop a job, so a rank that had been stopped goes on for the last moment.
  const stats::Pause& pause = context.pauses.longest(first);
  const bool went_on_briefly =
      !runs && pause.duration_ns >= context.hang_limit() && first.end_time() - pause.ended <= kMpirunReaction;
  const Time lasted = went_on_briefly ? pause.duration_ns : ended - moved;
  if (group.size() < 2 || moved == 0 || lasted < (runs ? context.hang_limit() : kStuckAfter)) return;
  const char* when = runs              ? ""
                     : went_on_briefly ? ", until just before they were told to stop"
                                       : " when they were told to stop";
  Finding& finding = add_note(
      findings, group, first.last_progress,
      {Rule::StoodStill,
       fmt::format("{} had carried no RDMA traffic for {}{}", processes_text(group), duration_text(lasted), when),
       "the trace does not tell whether they were stuck or had other work"});
  for (const Process* process : std::span(group).first(std::min(group.size(), kPlacesShown))) {
    if (!is_hidden(process)) finding.evidence.push_back(place_text(context, *process));
  }
}

void add_bad_ending(const Context& context, const Processes& processes, Findings& findings) {
  const Process& first = *processes.front();
  const bool sees_all = first.knows(kAllQueues) && first.knows(kDataPath) && first.knows(kCalls);
  Finding& finding = add_note(findings, processes, first.end_time(),
                              {Rule::EndedBadly,
                               fmt::format("{} {}, with no RDMA failure before it{}", each_text(processes),
                                           ended_text(first), sees_all ? "" : " in the calls that were visible"),
                               "no call or request accounts for it, and the contents of messages are not recorded"});
  finding.evidence = {place_text(context, first)};
  const auto posted = [](const auto& qp) {
    const Work* send = qp->closed() || qp->failure ? nullptr : qp->sends.oldest_awaited();
    return send != nullptr ? send->posted.time : read::kEndOfTime;
  };
  if (const auto qp = std::ranges::min_element(first.qps, {}, posted);
      qp != first.qps.end() && posted(*qp) != read::kEndOfTime) {
    const Work& send = *(*qp)->sends.oldest_awaited();
    finding.evidence.push_back(fmt::format("the oldest send whose completion it had not polled is {} on {}, posted {}",
                                           work_text(send), qp_text(**qp), context.when_and_where(first, send.posted)));
  }
  if (first.ending().how == read::Ending::How::Signal && first.ending().status == SIGSYS)
    finding.fix =
        "a seccomp filter killed it; the kernel's audit log gives the system call, which may be one of the "
        "recorder's if the filter is stricter than systemd's @system-service";
}

/// Adds nothing if the other ranks finished well all the same.
void add_first_to_end(const Context& context, const Processes& ranks, const EndingOrder& order, Findings& findings) {
  const Process& first = *order.first.front();
  // A stopped rank cannot take the launcher's SIGTERM. Its death is then the end of the hang that it caused.
  const auto blames_it = [&](const Finding& each) { return each.is_error() && each.follows_process == &first; };
  if (first.is_stopped() && std::ranges::any_of(findings, blames_it)) return;
  Finding finding = peer_died(context, first);
  std::map<std::string, Processes> by_ending;
  Time next_end = read::kEndOfTime;
  for (const Process* rank : ranks) {
    if (rank->fate() == Fate::Finished || rank->rank() == first.rank() || std::ranges::count(order.first, rank) != 0)
      continue;
    finding.affected.push_back(rank);
    by_ending[describe::ending_text(*rank->trace)].push_back(rank);
    if (rank->ending().time) next_end = std::min(next_end, end_of(context.job, *rank));
  }
  const Time end = first.end_time();
  if (finding.affected.empty() || !first.knows(kEnding) || end < context.job.since()) return;
  if (const Time lead = next_end - end_of(context.job, first); lead > 0 && next_end != read::kEndOfTime)
    finding.act += fmt::format(", {}{} before any other rank ended", first.ending().time ? "" : "and was last seen ",
                               duration_text(lead));
  std::vector<std::string> endings;
  for (const auto& [ending, those] : by_ending) {
    if (endings.size() < kEndingsShown) endings.push_back(processes_text(those) + ": " + ending);
  }
  finding.evidence.push_back("then " + list_text(endings));
  finding.reason = process_text(first) + " " + finding.act;
  finding.likely = finding.likely || !order.is_proved;
  // What follows from the end of one of them follows from this finding.
  finding.affected.insert(finding.affected.end(), order.first.begin(), order.first.end());
  if (finding.culprits != Processes{}) finding.culprits = order.first;
  add(findings, first, {end, 0}, std::move(finding));
}

/// What is on a host that cannot be asked.
void add_unseen_hosts(const Context& context, Findings& findings) {
  const read::Hosts& silent = context.job.silent_hosts();
  if (!silent.empty() && !context.job.processes().empty()) {
    Finding note = {Rule::NotSeen, describe::silence_text(silent),
                    "a node that cannot send its traces may be down, cut off or stuck, and its ranks with it",
                    "see whether it is up, and read its kernel's log; if it is only slow, raise --slurm-timeout"};
    std::string hosts;
    for (const std::string& host : silent) hosts += (hosts.empty() ? "" : ",") + base::printable(host);
    note.values = {{"silent_hosts", hosts}};
    note.culprits = Processes{};
    add(findings, context.job.processes().front(), {context.job.start(), 0}, std::move(note));
  }
  Processes unseen;
  for (const Process& process : context.job.processes()) {
    if (process.fate() == Fate::Running && process.ending().is_unseen) unseen.push_back(&process);
  }
  if (unseen.empty()) return;
  add_note(findings, unseen, unseen.front()->last_seen,
           {Rule::NotSeen, fmt::format("{} may have been killed since the last copy", processes_text(unseen)),
            "the copy has no ending, and the file system does not show that it is still being written",
            "ask again in a minute, or ask the nodes with --slurm-job"});
}

/// The whole run keeps failures of every kind, but a part of it may have kept none.
void add_thinned_window(const Context& context, Findings& findings) {
  for (const Process& process : context.job.processes()) {
    const read::Trace& trace = *process.trace;
    const format::FileHeader& header = trace.header();
    const Time since = context.job.since();
    // Recorders before format 3 kept only the first and the latest of a kind.
    const bool has_lost_some = header.version < 3
                                   ? trace.has(format::kHadFailure)
                                   : header.thinned_until != 0 && trace.clock().time(header.thinned_until) > since &&
                                         trace.clock().time(header.thinned_from) < context.job.until();
    if (!context.job.has_window() || !has_lost_some ||
        (process.knows(kTraffic, since) && process.knows(kControlCalls, since)))
      continue;
    add_note(
        findings, {&process}, std::max(since, trace.start()),
        {Rule::NotSeen, fmt::format("failures of {} in this window may have been overwritten", process_text(process)),
         "it failed so often that the trace keeps only a sample of the older failures",
         "widen the window, or give the service a larger --size"});
  }
}

}  // namespace

void find_first_to_end(const Context& context, Findings& findings) {
  for (size_t launch = 0; launch < context.endings.size(); ++launch) {
    if (!context.endings[launch].first.empty())
      add_first_to_end(context, context.job.launches()[launch], context.endings[launch], findings);
  }
}

void find_open_endings(const Context& context, Findings& findings) {
  add_unseen_hosts(context, findings);
  add_thinned_window(context, findings);
  std::set<const Process*> explained = affected_by_errors(findings);
  std::set<const Process*> with_problem;
  for (const Finding& finding : findings) {
    if (finding.is_error()) explained.insert(finding.follows_process);
    if (finding.severity != Severity::Note) with_problem.insert(finding.process);
  }
  std::map<std::string, Processes> by_ending;
  Processes cut_short;
  for (const Process& process : context.job.processes()) {
    const bool is_bad = process.ended_badly() || process.fate() == Fate::Unrecorded;
    if (is_bad && process.knows(kEnding) && process.end_time() >= context.job.since() && !explained.contains(&process))
      by_ending[ended_text(process)].push_back(&process);
    if (process.trace->has_untimed_loss()) cut_short.push_back(&process);
  }
  for (const auto& [ending, processes] : by_ending) add_bad_ending(context, processes, findings);
  for (const Processes& group : context.job.groups()) {
    if (std::ranges::none_of(group, [&](const Process* each) { return with_problem.contains(each); }))
      find_unexplained_standstill(context, group, findings);
  }
  if (cut_short.empty()) return;
  add_note(
      findings, cut_short, cut_short.front()->last_seen,
      {Rule::NotSeen, fmt::format("part of the run of {} is not in its trace", each_text(cut_short)),
       cut_short.front()->trace->has(format::kStopped) ? "tracing stopped early" : "the file is damaged or cut short"});
}

}  // namespace rdmatrace::rules
