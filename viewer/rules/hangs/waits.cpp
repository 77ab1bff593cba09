// Decides whether waiting for a message did harm. Mostly it does none: servers idle, and ranks compute.
#include <algorithm>

#include "viewer/rules/engine/middleware.hpp"
#include "viewer/rules/hangs/standstill.hpp"
#include "viewer/rules/hangs/timing.hpp"

namespace rdmatrace::rules {
namespace {

/// Whether the process is a client with a request under way: it spoke first, and has had one reply fewer than it asked.
bool awaits_a_reply(const Waiter& waiter) {
  return std::any_of(waiter.listens_on.begin(), waiter.listens_on.end(), [](const Qp* qp) {
    const bool sent_last = qp->sends.last_post.time > qp->receives.last_success;
    return sent_last && qp->counts.messages == qp->counts.receives_done + 1 && qp->counts.sends == qp->counts.messages;
  });
}

/// Whether it may be a server with nothing to do, which runs on or was shut down.
bool may_be_idle_server(const Waiter& waiter) { return !waiter.process->rank() && !awaits_a_reply(waiter); }

bool was_shut_down(const Process& process) { return process.fate() == Fate::ToldToStop; }

class Waits {
 public:
  explicit Waits(const stats::Pauses& pauses) : pauses_(pauses) {}

  void report(const Context& context, Findings& findings) const {
    // A peer's death, or an abort, may be what a wait led to. Any other error is why its process waits.
    std::set<const Process*> failed;
    for (const Finding& finding : findings) {
      if (finding.severity != Severity::Error || finding.has(kMayFollowWait) ||
          finding.last_noticed() < finding.process->last_progress)
        continue;
      failed.insert(finding.process);
      failed.insert(finding.sufferers.begin(), finding.sufferers.end());
    }
    for (const Standstill& standstill : find_standstills(context, failed)) {
      const auto in_window = [&](const Waiter& each) {
        return each.wait.until.value_or(each.wait.at.time) >= context.job.since();
      };
      if (std::none_of(standstill.waiters.begin(), standstill.waiters.end(), in_window)) continue;
      Finding finding = explain_standstill(context, standstill, failed);
      if (judge(context, standstill, failed, finding)) {
        findings.push_back(std::move(finding));
      } else if (Verdict note = as_note(context, standstill, finding)) {
        findings.push_back(std::move(*note));
      }
    }
    for (const Processes& ranks : context.job.launches()) {
      if (Verdict verdict = stall_ended_by_mpirun(context, ranks)) findings.push_back(std::move(*verdict));
      if (Verdict verdict = stopped_ranks(context, ranks)) findings.push_back(std::move(*verdict));
    }
  }

 private:
  /// Sets the severity. False if the wait did no harm that the trace shows.
  bool judge(const Context& context, const Standstill& standstill, const std::set<const Process*>& failed,
             Finding& finding) const {
    const auto any_waiter = [&](const auto& holds) {
      return std::any_of(standstill.waiters.begin(), standstill.waiters.end(), holds);
    };
    const auto is_stuck = [](const Waiter& each) { return each.quiet_for >= stuck_after(*each.process); };
    if (failed.contains(finding.blames)) return any_waiter(is_stuck);
    if (finding.has(kIsEnding) && cannot_end(context, standstill, finding)) return true;
    for (const Waiter& each : standstill.waiters) {
      if (!gave_up(context, standstill, each)) continue;
      finding.evidence.push_back(fmt::format("{} gave up after {}: it {}", process_text(*each.process),
                                             base::duration_text(each.quiet_for.value_or(0)),
                                             ended_text(*each.process)));
      return true;
    }
    if (!any_waiter([&](const Waiter& each) { return hangs(context, standstill, each); })) return false;
    if (any_waiter([](const Waiter& each) { return each.process->fate() == Fate::Running; })) {
      finding.severity = Severity::Warning;
    } else {
      finding.likely = true;
    }
    return true;
  }

  /// The peer has gone. A server goes on waiting when a client has left in good order, and that is no fault.
  static bool cannot_end(const Context& context, const Standstill& standstill, const Finding& finding) {
    const Waiter& waiter = *std::find_if(standstill.waiters.begin(), standstill.waiters.end(),
                                         [&](const Waiter& each) { return each.process == finding.process; });
    if (finding.qp == nullptr || waiter.quiet_for < stuck_after(*waiter.process)) return false;
    const Process& gone = *finding.blames;
    if (gone.ended_badly() || gone.fate() == Fate::Unrecorded) return true;
    const bool goes_on = waiter.process->fate() == Fate::Running || was_shut_down(*waiter.process);
    const bool has_other_peers = std::any_of(waiter.listens_on.begin(), waiter.listens_on.end(), [&](const Qp* qp) {
      return qp->peer == nullptr ||
             (!qp->peer->closed() && qp->peer->process->fate() != Fate::Finished && qp != finding.qp);
    });
    return !has_other_peers && !(may_be_idle_server(waiter) && goes_on && !context.hang_after);
  }

  /// A timeout fires the first time that it is passed, so the wait must be longer than any that the process sat out.
  [[nodiscard]] bool gave_up(const Context& context, const Standstill& standstill, const Waiter& waiter) const {
    const Process& process = *waiter.process;
    if (process.fate() != Fate::GaveUp ||
        waiter.quiet_for < std::max(kStuckAfter, pauses_.longest(process).duration_ns))
      return false;
    const auto end_of = [&](const Process* each) {
      return context.job.common_time(*each, each->ending().time.value_or(0));
    };
    // A signal handler may exit with any status. Then others were stopped before it, or all ended at once.
    const bool follows_a_stop =
        std::any_of(standstill.members.begin(), standstill.members.end(), [&](const Process* each) {
          return was_shut_down(*each) && end_of(each) <= end_of(&process) &&
                 end_of(&process) - end_of(each) < kEndedTogether;
        });
    const bool all_exited_at_once =
        process.rank() && standstill.members.size() > 1 && process.ending().how == read::Ending::How::Exit &&
        std::all_of(standstill.members.begin(), standstill.members.end(), [&](const Process* each) {
          return each->ending().status == process.ending().status &&
                 std::abs(end_of(each) - end_of(&process)) < kEndedTogether;
        });
    return !follows_a_stop && !all_exited_at_once;
  }

  [[nodiscard]] bool hangs(const Context& context, const Standstill& standstill, const Waiter& waiter) const {
    const Process& process = *waiter.process;
    // The default is for ranks, which have work to do. A server's idle time is judged only if the user gives a limit.
    if (may_be_idle_server(waiter) && (!context.hang_after || was_shut_down(process))) return false;
    const Time limit = context.hang_after.value_or(kHangAfter);
    if (!waiter.quiet_for) return waiter.wait.is_long && limit <= kStuckAfter;
    Time quiet_for = *waiter.quiet_for;
    // One rank may wait for long while the others work. Only a job that stands still as a whole hangs.
    const Time until = context.job.common_time(process, waiter.wait.until.value_or(0));
    if (process.rank()) quiet_for = std::min(quiet_for, until - standstill.last_progress);
    const Process* blamed = standstill.absent.size() == 1 ? standstill.absent.front() : nullptr;
    const bool waits_for_stopped = blamed != nullptr && state_of(*blamed) == "stopped" && quiet_for >= kStuckAfter;
    return waits_for_stopped || quiet_for >= std::max(limit, kPauseFactor * pauses_.longest(process).duration_ns);
  }

  static Verdict as_note(const Context& context, const Standstill& standstill, const Finding& finding) {
    Processes waiting;
    Time longest = 0;
    for (const Waiter& each : standstill.waiters) {
      if (each.quiet_for < kStuckAfter) continue;
      waiting.push_back(each.process);
      longest = std::max(longest, each.quiet_for.value_or(0));
    }
    if (waiting.empty()) return std::nullopt;
    const bool is_rank = finding.process->rank().has_value();
    Finding note = {
        .rule = Rule::Waiting,
        .reason =
            fmt::format("{} had waited for a message for {}", processes_text(waiting), base::duration_text(longest)),
        .cause = is_rank ? fmt::format("ranks wait like this while others compute; it counts as a hang after {}, and "
                                       "after twice any pause that they came back from",
                                       base::duration_text(context.hang_after.value_or(kHangAfter)))
                         : "a server with nothing to do waits like this",
        .fix = "nothing, if that is expected; otherwise give a lower --hang-after, to have the wait explained",
        .values = {{"waited_ns", longest}},
        .process = waiting.front(),
        .at = finding.process == waiting.front() ? finding.at : Moment{},

        .noticed = waiting.front()->last_progress};
    if (finding.blames != nullptr && finding.blames != finding.process && !finding.act.empty())
      note.evidence.push_back(process_text(*finding.blames) + " " + finding.act);
    return note;
  }

  /// Before it stops a job, mpirun sends SIGCONT, and a rank that was stopped goes on for the last second. The others
  /// were waiting for that rank, so it is the first to move.
  [[nodiscard]] Verdict stall_ended_by_mpirun(const Context& context, const Processes& ranks) const {
    const Process* first = nullptr;
    Time stalled = read::kEndOfTime;
    const auto resumed = [&](const Process* rank) {
      return context.job.common_time(*rank, pauses_.longest(*rank).ended);
    };
    for (const Process* rank : ranks) {
      const stats::Pause& pause = pauses_.longest(*rank);
      const Time end = rank->ending().time.value_or(rank->last_seen);
      if (rank->fate() == Fate::Running || rank->fate() == Fate::Finished || end - pause.ended > kMpirunReaction)
        return std::nullopt;
      stalled = std::min(stalled, pause.duration_ns);
      if (first == nullptr || resumed(rank) < resumed(first)) first = rank;
    }
    if (ranks.size() < 2 || stalled < context.hang_after.value_or(kHangAfter) ||
        !has_loaded(*first, Middleware::OpenMpi))
      return std::nullopt;
    const Time ended = pauses_.longest(*first).ended;
    const bool one_clock = std::all_of(ranks.begin(), ranks.end(),
                                       [&](const Process* rank) { return model::share_a_clock(*first, *rank); });
    Finding finding = {
        .rule = Rule::Hang,
        .reason =
            fmt::format("no rank moved for {}, until just before the job was ended", base::duration_text(stalled)),
        .cause = "mpirun sends SIGCONT a second before it stops a job, so a rank that had been stopped goes on then",
        .evidence = {fmt::format("{} was the first to move again, at {}", process_text(*first), context.when(ended))},
        .fix = "find who stopped a rank, with a signal or a debugger",
        .likely = true,
        .process = first,
        .at = {ended, 0},
        .noticed = ended,
        .is_wait = true,
        .sufferers = ranks};
    if (one_clock) finding.culprits = Processes{first};
    return finding;
  }

  /// Where the data path is not visible, nobody is seen to wait. A rank that is stopped while the rest run still shows.
  static Verdict stopped_ranks(const Context& context, const Processes& ranks) {
    Processes stopped;
    std::copy_if(ranks.begin(), ranks.end(), std::back_inserter(stopped),
                 [](const Process* rank) { return rank->hides_traffic && state_of(*rank) == "stopped"; });
    if (stopped.empty() || 2 * stopped.size() > ranks.size()) return std::nullopt;
    const Process& first = *stopped.front();
    return Finding{.rule = Rule::PeerSilent,
                   .cause = "the kernel gives its state as stopped, while the other ranks run",
                   .evidence = {last_action_text(context, first)},
                   .fix = "find who stopped it, with a signal or a debugger; SIGCONT lets it go on",
                   .severity = Severity::Warning,
                   .process = &first,
                   .subject = &first,
                   .culprits = stopped,
                   .act = "is stopped",
                   .noticed = first.last_seen};
  }

  const stats::Pauses& pauses_;
};

}  // namespace

std::unique_ptr<Check> timing() { return std::make_unique<Timing>(); }

void find_waits(const Context& context, Findings& findings) { Waits(Timing::of(context)).report(context, findings); }

}  // namespace rdmatrace::rules
