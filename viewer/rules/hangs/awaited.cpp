// Whom a group of waiting processes waits for. Each wait is an edge to a process that may owe the message, and the
// culprits are at the end of the best edges. Where the edges only form a cycle, it is a deadlock.
#include "viewer/base/ranges.hpp"
#include "viewer/rules/hangs/waiting.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

/// Why a waiter is taken to wait for a process. The best reason comes first.
enum class Basis : uint8_t {
  Message,      // That process owes the next message on a connection, and does not wait itself.
  Untraced,     // The peer that owes it has no trace.
  Elimination,  // The sender is unknown, and that process has an error of its own, or is not waiting.
  Left,         // It owes the next message, and has finished in good order.
  Itself,       // Both ends of the connection are the waiter's.
  OtherCall,    // All wait, most of them in a collective that it did not call.
  Counts,       // All wait, and it alone is behind with its sends.
  Finished,     // The sender is unknown, and that rank has left the job with status 0.
  Missing,      // All wait that have a trace, and some ranks have none.
  Cycle,        // It owes the next message, and waits too.
};

struct Edge {
  Basis basis;
  const Waiter* waiter;
  const Qp* qp;  // Null if the waiter waits for no connection in particular.
  const Process* awaited;
  int doubt = 0;  // Among edges of one basis: 0 for a process with an error of its own, 1 if it has ended or is
                  // stopped, else 2.
};

/// Whether `time` is in the first half of the wait. What fell silent and ended much later did not cause it by ending.
bool is_early(const model::Job& job, const Edge& edge, Time time) {
  const Wait& wait = edge.waiter->wait;
  const Time until = job.common_time(*edge.waiter->process, wait.until.value_or(0));
  const Time began =
      std::max(until - wait.lasted.value_or(0), job.common_time(*edge.awaited, edge.awaited->last_progress));
  const Time then = job.common_time(*edge.awaited, time);
  return wait.until && until - then > then - began;
}

/// One that left no record is known to have gone only if a waiter on its host still runs.
bool has_gone(const model::Job& job, const Edge& edge) {
  const Process& awaited = *edge.awaited;
  const Process& waiter = *edge.waiter->process;
  if (!awaited.knows(kEnding)) return false;
  if (const std::optional<Time> end = awaited.ending().time) return is_early(job, edge, *end);
  return awaited.fate() == Fate::Unrecorded && waiter.fate() == Fate::Running && share_a_clock(awaited, waiter);
}

/// The rank whose end made the launcher stop this one, or null.
const Process* stopped_after(const Context& context, const Process& rank) {
  if (!rank.launch || rank.fate() != Fate::ToldToStop) return nullptr;
  const Processes& first = context.endings[*rank.launch].first;
  return !first.empty() && first.front()->fate() != Fate::ToldToStop ? first.front() : nullptr;
}

/// As on a watchdog. Its end then follows from the standstill.
bool gave_up_waiting(const Process& process) {
  const std::optional<Wait> wait = wait_of(process);
  return process.fate() == Fate::GaveUp && wait && wait->is_long;
}

/// The one that took messages in and passed none on. That shows only if each waits for peers that are known.
const Process* laggard_of(const Standstill& standstill) {
  Processes behind;
  for (const Waiter& waiter : standstill.waiters) {
    if (waiter.process->qps_left_out != 0 || waiter.listens_on.empty() ||
        !std::ranges::all_of(waiter.listens_on, [](const Qp* qp) { return waits_for_its_peer(*qp); }))
      return nullptr;
    int64_t balance = 0;
    int64_t received = 0;
    for (const auto& qp : waiter.process->qps) {
      balance += qp->counts.messages - qp->counts.receives_done;
      received += qp->counts.receives_done;
    }
    // The root of a gather receives far more than it sends, and always has.
    if (-balance > std::max(2 * std::ssize(standstill.waiters), received / 4)) return nullptr;
    if (balance < 0) behind.push_back(waiter.process);
  }
  return standstill.waiters.size() > 2 && behind.size() == 1 ? behind.front() : nullptr;
}

/// Ranks that take the same steps have sent nearly as many messages, and the one that holds them up has the fewest.
/// A progress thread hides that otherwise: it takes messages in, and waits like the rest.
const Process* fewest_sends_of(const Standstill& standstill) {
  std::multimap<uint64_t, const Process*> by_sends;
  for (const Waiter& waiter : standstill.waiters) {
    const Process& rank = *waiter.process;
    if (!rank.rank() || !rank.has_several_threads || rank.qps_left_out != 0 || !rank.knows(kAllQueues)) return nullptr;
    uint64_t sends = 0;
    for (const auto& qp : rank.qps) sends += qp->counts.sends;
    by_sends.emplace(sends, &rank);
  }
  const uint64_t fewest = by_sends.begin()->first;
  const bool are_alike = by_sends.rbegin()->first - fewest <= std::min<uint64_t>(2 * by_sends.size(), fewest / 8);
  return by_sends.size() > 2 && are_alike && by_sends.count(fewest) == 1 ? by_sends.begin()->second : nullptr;
}

/// At most one for each awaited process, the best first.
std::vector<Edge> edges_of(const Context& context, const Standstill& standstill,
                           const std::set<const Process*>& failed) {
  const model::Job& job = context.job;
  const std::set<const Process*> absent(standstill.absent.begin(), standstill.absent.end());
  const Process* laggard = laggard_of(standstill);
  std::vector<Edge> edges;
  for (const Waiter& waiter : standstill.waiters) {
    for (const Qp* qp : waiter.listens_on) {
      const Process* peer = qp->peer != nullptr ? qp->peer->process : nullptr;
      const Basis basis =
          peer == nullptr ? Basis::Untraced
          : absent.contains(peer)
              ? (peer->fate() == Fate::Finished && !failed.contains(peer) ? Basis::Left : Basis::Message)
          : peer == waiter.process ? Basis::Itself
          : peer == laggard        ? Basis::Counts
                                   : Basis::Cycle;
      if (basis != Basis::Cycle && waits_for_its_peer(*qp)) edges.push_back({basis, &waiter, qp, peer});
    }
  }
  // With ranks missing, or among a server's clients, one that does not wait may have nothing to do with it.
  const Waiter* longest = &*std::ranges::max_element(standstill.waiters, {}, &Waiter::quiet_for);
  const bool knows_everyone =
      longest->process->rank() ? job.missing_count(*longest->process) == 0 : standstill.members.size() == 2;
  for (const Process* each : standstill.absent) {
    const bool has_finished = each->fate() == Fate::Finished && !failed.contains(each);
    if (failed.contains(each) || each->is_stopped() || (knows_everyone && (!has_finished || each->rank())))
      edges.push_back({has_finished ? Basis::Finished : Basis::Elimination, longest, nullptr, each});
  }
  if (!knows_everyone && longest->process->rank()) edges.push_back({Basis::Missing, longest, nullptr, nullptr});
  for (const Process* each : knows_everyone ? odd_waiters(context, standstill) : Processes{})
    edges.push_back({Basis::OtherCall, longest, nullptr, each});
  if (const Process* behind =
          knows_everyone && absent.empty() && laggard == nullptr ? fewest_sends_of(standstill) : nullptr)
    edges.push_back({Basis::Counts, longest, nullptr, behind});
  edges.push_back({Basis::Cycle, longest, nullptr, nullptr});
  // A launcher stops the ranks beside one that has died. What waits for those waits because of the dead one.
  for (Edge& edge : edges) {
    const Process* dead = absent.contains(edge.awaited) ? stopped_after(context, *edge.awaited) : nullptr;
    if (dead != nullptr && !gave_up_waiting(*dead) && has_gone(job, edge))
      edge = {Basis::Elimination, edge.waiter, nullptr, dead};
  }
  std::ranges::stable_sort(edges, {}, &Edge::basis);
  std::set<const Process*> seen;
  std::erase_if(edges,
                [&](const Edge& edge) { return edge.basis != Basis::Cycle && !seen.insert(edge.awaited).second; });
  for (Edge& edge : edges)
    edge.doubt = failed.contains(edge.awaited)                                                          ? 0
                 : absent.contains(edge.awaited) && (edge.awaited->is_stopped() || has_gone(job, edge)) ? 1
                                                                                                        : 2;
  std::ranges::stable_sort(edges, {}, [&](const Edge& edge) {
    // A stopped rank holds up the whole job, whether or not it has a QP.
    const bool is_stopped = absent.contains(edge.awaited) && edge.awaited->rank() && edge.awaited->is_stopped();
    return std::tuple(is_stopped ? Basis::Message : edge.basis, edge.doubt,
                      edge.awaited != nullptr ? job.common_time(*edge.awaited, edge.awaited->last_seen) : 0);
  });
  return edges;
}

/// Holds what the peer of `qp` posted against what arrived. Returns what the peer did, if that is more than silence.
std::string add_what_was_sent(const Context& context, const Qp& qp, Finding& finding) {
  const Qp& peer = *qp.peer;
  const model::Counts& sent = peer.counts;
  finding.cause = fmt::format("{} posted {} in all, and {} arrived", qp_text(peer, qp),
                              count_text(sent.messages, "message"), qp.counts.receives_done);
  finding.likely =
      finding.likely || (finding.rule == Rule::PeerSilent && (!sent.exact || sent.messages != qp.counts.receives_done));
  if (peer.sends.last_post.time != 0)
    finding.evidence.push_back(fmt::format("its last send{} was posted {}", wr_id_text(peer.sends.last_wr_id),
                                           context.when_and_where(*peer.process, peer.sends.last_post)));
  if (peer.sends.last_post.time > peer.sends.last_message_time)
    finding.evidence.emplace_back(
        "that was a read, an atomic or a write without immediate data, which tells its target nothing");
  if (const std::optional<Moment> closed = peer.closed();
      closed && sent.exact && sent.signalled > sent.sends_done && sent.messages > qp.counts.receives_done) {
    finding.fix = "poll the completion of the last send before disconnecting, or closing the QP";
    return "closed its QP with sends outstanding, " + context.when_and_where(*peer.process, *closed);
  }
  if (!sent.exact || sent.sends == 0 || qp.counts.receives_done != 0 || peer.process->is_stopped()) return "";
  if (sent.messages != 0) return fmt::format("sent {}, and none arrived", count_text(sent.messages, "message"));
  finding.fix = "follow them with a send, or use IBV_WR_RDMA_WRITE_WITH_IMM, to tell the target";
  return "posted only one-sided requests, which give their target no completion";
}

Finding silent_peer(const Context& context, const Standstill& standstill, const Edge& edge) {
  const Process& other = *edge.awaited;
  const std::string name = process_text(other);
  const std::string_view state = state_of(other);
  Finding finding{
      .rule = Rule::PeerSilent,
      .reason = fmt::format("its peer, {}, stopped sending", name),
      .cause = fmt::format("the others waited, and {} did not", name),
      .fix = other.fate() == Fate::Running
                 ? fmt::format("see what it does now, with `rdmatrace stacks` on {}", host_text(other))
                 : fmt::format("read the output of {}, and look at what its program does after that last call", name),
      .subject = &other,
      .follows_process = &other,
      .act = "stopped sending at " + context.when(std::max(other.last_progress, other.trace->start()))};
  if (!state.empty()) finding.act += fmt::format(" and is {}", state);
  if (edge.basis != Basis::Counts) explain_by_place(context, standstill, other, finding);
  if (const std::string act = edge.qp != nullptr ? add_what_was_sent(context, *edge.qp, finding) : ""; !act.empty())
    finding.act = act;
  if (edge.basis == Basis::Counts)
    finding.evidence.emplace_back(edge.qp != nullptr
                                      ? "it polls too, but it alone has sent fewer messages than it received"
                                      : "a thread of it waits too, but it has sent the fewest messages of all ranks");
  if (other.knows(kAllQueues) && !other.trace->has(format::kStub))
    finding.evidence.push_back(last_action_text(context, other));
  if (const std::optional<Time> end = other.ending().time)
    finding.evidence.push_back(fmt::format("it {} at {}", ended_text(other), context.when(*end)));
  if (other.fate() == Fate::Unrecorded)
    finding.evidence.emplace_back("it left no record of its end, so the trace does not tell when that was");
  return finding;
}

Finding within_one_process(const Context& context, const Qp& qp) {
  if (qp.peer->closed()) return peer_closed(context, *qp.peer, qp);
  const bool was_sent = qp.peer->counts.messages > qp.counts.receives_done;
  Finding finding{
      .rule = Rule::PeerSilent,
      .fix = was_sent ? "check which CQ that receive completes on, and on UC whether the network lost the message"
                      : "find why the program does not post the send that it waits for"};
  const std::string act = add_what_was_sent(context, qp, finding);
  finding.reason = fmt::format("its peer, {}, {}", qp_text(*qp.peer),
                               !act.empty() ? act
                               : was_sent   ? "sent a message that was never polled"
                                            : "sent nothing more");
  return finding;
}

Finding explain_edge(const Context& context, const Standstill& standstill, const Edge& edge) {
  if (edge.basis == Basis::Untraced || edge.basis == Basis::Missing) {
    Finding finding = context.job.missing_count(*edge.waiter->process) != 0
                          ? missing_ranks(context, *edge.waiter->process, Rule::Hang, "no message came")
                          : Finding{Rule::Hang, "no message came", "its sender has no trace",
                                    "look at what the sender was doing; trace it too, and diagnose both together"};
    if (edge.qp != nullptr)
      finding.evidence = {count_text(edge.qp->counts.receives_done, "message") + " had come on that QP before",
                          untraced_peer_text(context, *edge.qp)};
    return finding;
  }
  if (edge.basis == Basis::Cycle) {
    const std::string fix =
        edge.waiter->process->rank()
            ? "compare the stacks of the processes, to find the step at which one of them should have sent"
            : "have one end send first; a receive completes only by a message, or by a flush once its QP is in the "
              "error state";
    if (standstill.absent.empty() && standstill.members.size() > 1)
      return {Rule::Hang, "so do all the others, and the trace does not tell which of them should have sent",
              edge.waiter->wait.how == Wait::How::Watched
                  ? "every rank waits in the communication library, so it is a deadlock, or a message was lost"
                  : "it is a deadlock: every process waits for a message, and none has one under way",
              fix};
    const auto open =
        std::ranges::find_if(edge.waiter->listens_on, [](const Qp* qp) { return !waits_for_its_peer(*qp); });
    return {Rule::Hang, "no message came, and the trace does not tell who should have sent one",
            open == edge.waiter->listens_on.end()
                ? "most of its peers were not waiting"
                : qp_text(**open) +
                      ((*open)->srq != 0 || !(*open)->dest_qp_num ? " takes messages from any peer"
                                                                  : " has never carried a message") +
                      ", so its sender is unknown",
            fix};
  }
  if (edge.basis == Basis::Itself) return within_one_process(context, *edge.qp);
  const Process& awaited = *edge.awaited;
  const std::optional<Moment> closed =
      edge.qp != nullptr && edge.basis == Basis::Message ? edge.qp->peer->closed() : std::nullopt;
  if (closed && !awaited.ended_badly() && is_early(context.job, edge, closed->time))
    return peer_closed(context, *edge.qp->peer, *edge.qp);
  const bool is_there = edge.basis == Basis::Counts || edge.basis == Basis::OtherCall || awaited.is_stopped() ||
                        stopped_after(context, awaited) != nullptr;
  if (is_there || !has_gone(context.job, edge)) return silent_peer(context, standstill, edge);
  Finding finding = peer_died(context, awaited);
  finding.likely = finding.likely || !awaited.ending().time;
  if (edge.qp != nullptr && awaited.fate() == Fate::Finished) add_what_was_sent(context, *edge.qp, finding);
  return finding;
}

}  // namespace

Finding missing_ranks(const Context& context, const Process& rank, Rule rule, std::string_view what_happened) {
  const std::vector<int> missing = context.job.missing_ranks(rank);
  const std::string ranks = ranks_text(missing);
  return {.rule = rule,
          .reason = fmt::format("{}, and there is no trace of {}, so look there first", what_happened, ranks),
          .cause = "a node that has died sends no traces, and nor does one where the program never started",
          .fix = fmt::format("check the node and the output of {}, and add the traces if there are any", ranks),
          .values = {{"suspect_ranks", base::ranges_text(missing)}}};
}

Finding explain_standstill(const Context& context, const Standstill& standstill,
                           const std::set<const Process*>& failed) {
  const std::vector<Edge> edges = edges_of(context, standstill, failed);
  auto edge = edges.begin();
  const auto end_of_equals = [&] {
    return std::find_if(edge, edges.end(),
                        [&](const Edge& next) { return next.basis != edge->basis || edge->doubt != 2; });
  };
  // If most do something else, it is the few waiters that are out of step.
  while (end_of_equals() - edge > 1 && 2 * static_cast<size_t>(end_of_equals() - edge) > standstill.members.size() &&
         edge->basis != Basis::Itself)
    edge = end_of_equals();
  Processes culprits(edge->awaited != nullptr ? 1 : 0, edge->awaited);
  for (auto next = edge + 1; next < end_of_equals() && edge->basis != Basis::Itself; ++next)
    culprits.push_back(next->awaited);

  Finding finding = explain_edge(context, standstill, *edge);
  const bool is_proof = edge->basis == Basis::Message || edge->basis == Basis::Left || edge->basis == Basis::Itself ||
                        (edge->basis == Basis::Elimination && edge->doubt != 2);
  finding.likely = finding.likely || !is_proof || culprits.size() > 1;
  if (finding.culprits != Processes{}) finding.culprits = culprits;
  const Waiter& waiter = *edge->waiter;
  const Work* receive = edge->qp != nullptr ? edge->qp->receive_queue().oldest_awaited() : nullptr;
  finding.symptom = fmt::format("the process waits for {}{}", receive != nullptr ? work_text(*receive) : "a message",
                                edge->qp != nullptr ? " on " + qp_text(*edge->qp) : "");
  if (!waiter.wait.call.empty()) finding.symptom = "the process waits in " + waiter.wait.call;
  finding.evidence.push_back(fmt::format("{} {}", process_text(*waiter.process), waiter.wait.text()));
  if (waiter.asking() != nullptr) finding.evidence.push_back("it " + waiter.request_text());
  if (waiter.wait.how == Wait::How::Watched)
    finding.evidence.push_back("no queue of the job has moved since " +
                               base::wall_text(std::max(standstill.last_progress, context.job.start())));
  finding.process = waiter.process;
  finding.qp = edge->qp;
  finding.at = waiter.wait.at;
  finding.noticed = waiter.process->last_progress;
  finding.is_wait = true;
  finding.is_cut_short = !waiter.wait.until;
  for (const Waiter& each : standstill.waiters) finding.affected.push_back(each.process);
  return finding;
}

}  // namespace rdmatrace::rules
