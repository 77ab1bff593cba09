// Decides whether waiting for a message did harm. Mostly it does none: servers idle, and ranks compute.
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {
namespace {

bool may_be_idle_server(const Waiter& waiter) { return !waiter.process->rank() && waiter.asking() == nullptr; }

/// The peer has gone. A server goes on waiting when a client has left in good order, and that is no fault.
bool cannot_end(const Context& context, const Waiter& waiter, const Finding& finding) {
  if (finding.qp == nullptr || waiter.quiet_for < stuck_after(*waiter.process)) return false;
  const Process& gone = *finding.qp->peer->process;
  if (gone.ended_badly() || gone.fate() == Fate::Unrecorded) return true;
  const bool has_other_peers = std::ranges::any_of(waiter.listens_on, [&](const Qp* qp) {
    return qp->peer == nullptr ||
           (!qp->peer->closed() && qp->peer->process->fate() != Fate::Finished && qp != finding.qp);
  });
  return !has_other_peers && !(may_be_idle_server(waiter) && waiter.process->ran_on() && !context.hang_after);
}

/// A timeout fires the first time that it is passed, so the wait must be longer than any that the process sat out.
bool timed_out(const Context& context, const Processes& members, const Waiter& waiter) {
  const Process& process = *waiter.process;
  const stats::Pause& pause = context.pauses.longest(process);
  // A poller that did not poll through a pause was at work, as in a long start-up.
  const Time sat_out = waiter.wait.how == Wait::How::Polls
                           ? std::min(pause.duration_ns, stats::most_spent_waiting(process, pause))
                           : pause.duration_ns;
  if (process.fate() != Fate::GaveUp || waiter.quiet_for < std::max(kStuckAfter, sat_out)) return false;
  const auto lag = [&](const Process* other) { return end_of(context.job, process) - end_of(context.job, *other); };
  // A signal handler may exit with any status. Then others were stopped before it, or all ended at once.
  const auto was_stopped_before = [&](const Process* other) {
    return other->fate() == Fate::ToldToStop && lag(other) >= 0 && lag(other) < kEndedTogether;
  };
  const auto exited_with_it = [&](const Process* other) {
    return other->ending().status == process.ending().status && std::abs(lag(other)) < kEndedTogether;
  };
  return std::ranges::none_of(members, was_stopped_before) &&
         !(process.rank() && members.size() > 1 && process.ending().how == read::Ending::How::Exit &&
           std::ranges::all_of(members, exited_with_it));
}

bool hangs(const Context& context, const Standstill& standstill, const Waiter& waiter) {
  const Process& process = *waiter.process;
  // The default is for ranks, which have work to do. A server's idle time is judged only if the user gives a limit.
  if (may_be_idle_server(waiter) && (!context.hang_after || process.fate() == Fate::ToldToStop)) return false;
  const Time limit = context.hang_limit();
  if (!waiter.quiet_for) return waiter.wait.is_long && limit <= kStuckAfter;
  // One rank may wait for long while the others work. Only a job that stands still as a whole hangs.
  const Time job_quiet_for = context.job.common_time(process, waiter.wait.until.value_or(0)) - standstill.last_progress;
  const Time quiet_for = process.rank() ? std::min(*waiter.quiet_for, job_quiet_for) : *waiter.quiet_for;
  const bool waits_for_stopped = standstill.absent.size() == 1 && standstill.absent.front()->is_stopped();
  const Time longest_pause =
      waiter.wait.how == Wait::How::Watched ? process.stillness.longest : context.pauses.longest(process).duration_ns;
  return quiet_for >=
         (waits_for_stopped ? std::min(limit, kStuckAfter) : std::max(limit, kPauseFactor * longest_pause));
}

/// Sets the severity. False if the wait did no harm that the trace shows.
bool did_harm(const Context& context, const Standstill& standstill, bool follows_an_error, Finding& finding) {
  const std::vector<Waiter>& waiters = standstill.waiters;
  if (follows_an_error)
    return std::ranges::any_of(waiters,
                               [](const Waiter& each) { return each.quiet_for >= stuck_after(*each.process); });
  if (finding.has(kIsEnding) &&
      cannot_end(context, *std::ranges::find(waiters, finding.process, &Waiter::process), finding))
    return true;
  const auto first =
      std::ranges::find_if(waiters, [&](const Waiter& each) { return timed_out(context, standstill.members, each); });
  if (first != waiters.end()) {
    finding.evidence.push_back(fmt::format("{} gave up after {}: it {}", process_text(*first->process),
                                           duration_text(first->quiet_for.value_or(0)), ended_text(*first->process)));
    return true;
  }
  const bool runs =
      std::ranges::any_of(waiters, [](const Waiter& each) { return each.process->fate() == Fate::Running; });
  finding.severity = runs ? Severity::Warning : Severity::Error;
  finding.likely = finding.likely || !runs;
  return std::ranges::any_of(waiters, [&](const Waiter& each) { return hangs(context, standstill, each); });
}

/// What a traced server did once it had been sent the request.
void add_servers_part(const Context& context, const Qp& server, Finding& note) {
  const Process& process = *server.process;
  const Qp* other = process.qp(process.last_steps.sent_on);
  const bool has_taken_it = server.counts.exact && server.counts.receives_done == note.qp->counts.messages;
  note.cause =
      fmt::format("{} {} the request; {}", qp_text(server, *note.qp),
                  has_taken_it ? "has taken" : "has not been seen to take", last_action_text(context, process));
  note.fix = "look at what the server does with that request";
  const Work& sent = process.last_steps.sent;
  if (!has_taken_it || other == nullptr || other == &server || other == note.qp ||
      sent.posted.time < server.receives.last_success)
    return;
  note.evidence.push_back(fmt::format("the server then posted {} on another QP, {}, {}", work_text(sent),
                                      qp_text(*other), context.when_and_where(process, sent.posted)));
  if (server.srq != 0) note.fix += "; with an SRQ, only a completion's qp_num tells which QP to reply on";
}

/// False if no waiter is a client whose reply is overdue.
bool add_overdue_reply(const Context& context, const Standstill& standstill, Findings& findings) {
  const auto waiter = std::ranges::find_if(standstill.waiters, [](const Waiter& each) {
    const Qp* qp = each.asking();
    return qp != nullptr && each.quiet_for >= model::reply_deadline(*qp);
  });
  if (waiter == standstill.waiters.end()) return false;
  const Qp& qp = *waiter->asking();
  Finding note{.rule = qp.peer == nullptr && !qp.is_datagram() ? Rule::NoReply : Rule::Waiting,
               .reason = process_text(*waiter->process) + " " + waiter->request_text(),
               .cause = fmt::format("the server is slow, stuck or stopped; it counts as a hang after {}",
                                    duration_text(context.hang_limit())),
               .evidence = {"it " + waiter->wait.text()},
               .values = {{"waited_ns", waiter->quiet_for.value_or(0)}},
               .qp = &qp};
  if (qp.is_datagram()) {
    note.cause = "the request or its reply was lost, the reply was sent elsewhere, or the server is stuck";
    note.fix = "check that the server replies to the src_qp of the request, and send the request again after a timeout";
  }
  if (qp.peer != nullptr) add_servers_part(context, *qp.peer, note);
  if (qp.reminders != 0)
    note.evidence.push_back(
        fmt::format("it has sent {} since, most likely as a retry or keepalive", count_text(qp.reminders, "message")));
  if (qp.slowest_reply != 0)
    note.evidence.push_back("its slowest reply before took " + duration_text(qp.slowest_reply));
  if (!qp.is_datagram() && qp.was_acknowledged() && qp.sends.last_success >= qp.sends.last_message_time)
    note.evidence.emplace_back("the peer's card acknowledged the request, so the path and that host were up");
  const Moment at = {qp.reminders == 0 ? qp.sends.last_post.time : qp.asked, qp.sends.last_post.site};
  add(findings, *waiter->process, at, std::move(note)).repeated = waiter->wait.until.value_or(0);
  return true;
}

void add_note(const Context& context, const Standstill& standstill, const Finding& wait, Findings& findings) {
  if (add_overdue_reply(context, standstill, findings)) return;
  Processes waiting;
  Time longest = 0;
  std::set<const Process*> reported;
  for (const Finding& finding : findings) {
    if (finding.is_wait && finding.severity != Severity::Note) reported.insert(finding.process);
  }
  const auto has_lost_its_peer = [](const Qp* qp) {
    return qp->connection != nullptr && qp->connection->peer_answered;
  };
  for (const Waiter& each : standstill.waiters) {
    if (reported.contains(each.process) ||
        (!each.listens_on.empty() && std::ranges::all_of(each.listens_on, has_lost_its_peer)))
      continue;
    if (each.quiet_for >= kStuckAfter) waiting.push_back(each.process);
    longest = std::max(longest, each.quiet_for.value_or(0));
  }
  if (waiting.empty()) return;
  Finding& note =
      add(findings, *waiting.front(), wait.process == waiting.front() ? wait.at : Moment{},
          {.rule = Rule::Waiting,
           .reason = fmt::format("{} had waited for a message for {}", processes_text(waiting), duration_text(longest)),
           .cause = wait.process->rank()
                        ? fmt::format("ranks wait like this while others compute; it counts as a hang after {}, and "
                                      "after twice any pause that they came back from",
                                      duration_text(context.hang_limit()))
                        : "a program with nothing to do waits like this, and so does one whose peer is stuck",
           .values = {{"waited_ns", longest}},
           .noticed = waiting.front()->last_progress});
  const Waiter& first = *std::ranges::find(standstill.waiters, waiting.front(), &Waiter::process);
  if (const Qp* qp = first.listens_on.size() == 1 ? first.listens_on.front() : nullptr;
      qp != nullptr && qp->connection != nullptr && qp->sends.last_message_time > qp->receives.last_success)
    note.evidence.push_back(fmt::format("the last message was its own, to {} at {}", qp->connection->peer.text(),
                                        context.when(qp->sends.last_message_time)));
  const auto blocked = std::ranges::find_if(first.process->unfinished, [&](const Call& call) {
    return call.is(CallId::ibv_get_cq_event) && call.tid != first.process->info().pid;
  });
  if (blocked != first.process->unfinished.end() && !first.process->rank()) {
    note.cause += fmt::format("; its thread {} is in ibv_get_cq_event, which only a completion ends", blocked->tid);
    note.fix =
        "if that thread is meant to stop, wake it by moving a QP with a receive posted to the error state, or have it "
        "wait in poll(2) with a second descriptor; otherwise " +
        note.fix;
  }
  if (wait.follows_process != nullptr && wait.follows_process->is_stopped() && !wait.process->rank())
    note.subject = wait.follows_process;
  if (wait.follows_process != nullptr && !wait.act.empty())
    note.evidence.push_back(process_text(*wait.follows_process) + " " + wait.act);
}

/// For processes that a signal or a debugger has stopped, the first of them since that time.
Finding& add_stopped(const Context& context, const Processes& stopped, Time since, Findings& findings) {
  const Process& first = *stopped.front();
  Finding& finding = add(findings, first, {since, 0},
                         {.rule = Rule::PeerSilent,
                          .evidence = {last_action_text(context, first)},
                          .severity = first.fate() == Fate::Running ? Severity::Warning : Severity::Error,
                          .subject = &first,
                          .culprits = stopped});
  explain_as_stopped(first, finding);
  finding.repeated = first.known_until().value_or(0);
  return finding;
}

/// A rank that is stopped while the rest run shows even where nobody is seen to wait: their data path is not visible,
/// or the launcher's SIGCONT ended the wait a moment before it ended the job.
void find_stopped_ranks(const Context& context, const Processes& ranks, Findings& findings) {
  Processes stopped;
  std::ranges::copy_if(ranks, std::back_inserter(stopped), [&](const Process* rank) {
    const bool was_watched = rank->stillness.since != 0 && rank->stillness.until >= context.job.since();
    return rank->is_stopped() && (was_watched || (rank->fate() == Fate::Running && !rank->knows(kAllQueues)));
  });
  if (stopped.empty() || 2 * stopped.size() > ranks.size()) return;
  const Process& first = *stopped.front();
  // Its last call says nothing of when it was stopped, since its traffic passes through none.
  const Time since = first.stillness.since != 0 ? first.stillness.since : first.known_until().value_or(0);
  Finding& finding = add_stopped(context, stopped, since, findings);
  if (first.fate() == Fate::Running) return;
  finding.likely = true;
  finding.follows_process = &first;
  finding.affected = ranks;
}

/// Its card goes on acknowledging, so its peers see no error, and wait.
void find_stopped_service(const Context& context, const Process& process, Findings& findings) {
  if (!process.is_stopped() || process.fate() != Fate::Running || !process.knows(kFinalState) ||
      std::ranges::none_of(process.connections, &model::Connection::is_open))
    return;
  Finding& finding = add_stopped(context, {&process}, process.last_seen, findings);
  for (const model::Connection& connection : process.connections) {
    if (connection.is_open()) finding.connections.push_back(&connection);
  }
  finding.act += ", with " + count_text(finding.connections.size(), "open connection");
}

}  // namespace

void find_waits(const Context& context, Findings& findings) {
  // A peer's death, or an abort, may be what a wait led to. Any other error is why its process waits.
  const std::set<const Process*> failed = affected_by_errors(findings, [](const Finding& error) {
    return !error.has(kMayFollowWait) && error.last_noticed() >= error.process->last_progress;
  });
  for (const Standstill& standstill : find_standstills(context, failed)) {
    const auto in_window = [&](const Waiter& each) {
      return each.wait.until.value_or(each.wait.at.time) >= context.job.since();
    };
    if (std::ranges::none_of(standstill.waiters, in_window)) continue;
    Finding finding = explain_standstill(context, standstill, failed);
    did_harm(context, standstill, failed.contains(finding.follows_process), finding)
        ? findings.push_back(std::move(finding))
        : add_note(context, standstill, finding, findings);
  }
  for (const Processes& ranks : context.job.launches()) find_stopped_ranks(context, ranks, findings);
  for (const Process& process : context.job.processes()) find_stopped_service(context, process, findings);
}

}  // namespace rdmatrace::rules
