// Connections that were ended from the other side: by a traced process that died, or by a peer that left.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Connection;

void add_disconnection(const Context& context, const Process& process, Finding& finding) {
  finding.seen_values.push_back({glossary::Topic::CmEvent, RDMA_CM_EVENT_DISCONNECTED,
                                 "rdma_get_cm_event gave it " + context.when_and_where(process, finding.at), false});
  if (finding.qp != nullptr && finding.qp->failure)
    finding.seen_values.push_back(
        {glossary::Topic::Status, IBV_WC_WR_FLUSH_ERR, "it was polled after the connection was lost", false});
}

/// Empty if nothing was.
std::string under_way_text(const Context& context, const Connection& connection) {
  if (const std::optional<Work>& send = connection.unfinished_send)
    return fmt::format("{}, posted {}, {}", work_text(*send), context.when_and_where(*connection.process, send->posted),
                       connection.failed_with ? "failed with " + status_text(*connection.failed_with)
                                              : "had not been seen to complete");
  if (connection.unanswered_since)
    return fmt::format("the request that it sent at {} had had no reply", context.when(*connection.unanswered_since));
  return "";
}

Finding left_by_peer(const Context& context, const Connection& connection, Time time) {
  const std::string under_way = under_way_text(context, connection);
  const std::string peer = connection.peer.text();
  Finding finding{
      .rule = Rule::PeerLeft,
      .reason = connection.is_incoming
                    ? fmt::format("the client at {} ended its connection at {}", peer, context.when(time))
                    : fmt::format("the connection to {} was ended from the other side at {}", peer, context.when(time)),
      .cause = "the peer disconnected, exited or was killed; RDMA_CM_EVENT_DISCONNECTED does not tell which",
      .evidence = {fmt::format(
          "the connection opened at {}, and had sent {} and received {}", context.when(connection.opened.value_or(0)),
          base::size_text(connection.counts.bytes_sent), base::size_text(connection.counts.bytes_received))},
      .values = {{"peer", peer}}};
  finding.connections = {&connection};
  if (const Process* other = connection.peer_process) {
    finding.cause = last_action_text(context, *other);
    finding.fix = fmt::format("look in the log of {} at that time", process_text(*other));
    finding.follows_process = other;
    if (const Qp* qp = connection.process->qp(connection.qp)) finding.follows_object = qp->peer;
    finding.culprits = Processes{other};
  }
  // A server often reads that its client has left before it polls the completion of its last reply.
  if (!under_way.empty() && connection.is_incoming && !connection.failed_with) {
    finding.evidence.push_back(under_way);
  } else if (!under_way.empty()) {
    finding.reason += ", with work under way";
    finding.evidence.push_back(under_way);
    finding.values.emplace_back("under_way", under_way);
  } else if (connection.last_traffic != 0 && connection.process->knows(kTraffic, connection.last_traffic)) {
    finding.evidence.push_back(fmt::format("no send of this end was outstanding, and the last traffic was {} before",
                                           duration_text(std::max<Time>(time - connection.last_traffic, 0))));
  }
  if (connection.is_incoming) finding.fix = "nothing on this side; if the client did not mean to leave, " + finding.fix;
  return finding;
}

/// The connection whose loss the process gave up on, or null.
const Connection* fatal_loss(const Process& process) {
  const Connection* last = nullptr;
  for (const Connection& each : process.connections) {
    if (was_left(each) && (last == nullptr || each.peer_answered > last->peer_answered)) last = &each;
  }
  if (last == nullptr || process.fate() != Fate::GaveUp || !process.knows(kEnding)) return nullptr;
  const Time lost = last->peer_answered.value_or(0);
  // A server that exits with a failure after its client has left in good order most likely has a reason of its own.
  const bool was_needed = !last->is_incoming || last->failed_with;
  return was_needed && process.end_time() - lost < kTimeToGiveUp && process.last_progress < lost + kWindDown ? last
                                                                                                             : nullptr;
}

/// Without rdma_cm, a program learns of its peer's death in some way of its own, such as a socket, and closes its QP.
void find_qps_closed_on_a_death(const Context& context, const Process& process, Findings& findings) {
  for (const auto& qp : process.qps) {
    const Connection* connection = qp->connection;
    if (connection == nullptr || connection->id != 0 || connection->end != Connection::End::Destroyed ||
        connection->failed_with || qp->peer == nullptr || qp->peer->closed() || !qp->has_worked())
      continue;
    const Process& other = *qp->peer->process;
    const Moment closed = connection->closed.value_or(Moment{});
    const Time after_death = context.job.common_time(process, closed.time) - end_of(context.job, other);
    const bool has_died = other.fate() == Fate::Crashed || other.fate() == Fate::Unrecorded;
    if (!has_died || !other.knows(kFinalState) || after_death < 0 || after_death > kTimeToGiveUp ||
        closed.time < context.job.since())
      continue;
    Finding& finding = add(findings, process, closed, peer_died(context, other));
    finding.symptom = fmt::format("the connection of {} was closed", qp_text(*qp));
    finding.evidence.push_back(fmt::format("the other end never closed {}", qp_text(*qp->peer)));
    finding.likely = true;
    finding.qp = qp.get();
  }
}

}  // namespace

void find_lost_connections(const Context& context, const Process& process, Findings& findings) {
  if (process.fate() == Fate::Running) find_qps_closed_on_a_death(context, process, findings);
  for (const auto& [number, id] : process.ids) {
    // Only an end that neither closed nor outlived its connection can have taken it down by dying.
    const model::CmId* peer = id.peer;
    if (peer == nullptr || peer->life.ended || peer->disconnected || peer->lost || !id.lost ||
        id.lost->time < context.job.since() || (id.disconnected && id.disconnected->time < id.lost->time))
      continue;
    const Process& other = *peer->process;
    if (&other == &process || other.fate() == Fate::Running || other.fate() == Fate::Finished ||
        !other.knows(kCalls, peer->life.made.time))
      continue;
    // A client that is told to stop has left on purpose.
    if (id.is_passive && other.fate() == Fate::ToldToStop && !ended_badly_by(process, id.lost->time)) continue;
    Finding& finding = add(findings, process, *id.lost, peer_died(context, other));
    finding.symptom =
        fmt::format("the connection of {} to {} was lost", object_name(id.id), address_text(id.destination));
    finding.evidence.emplace_back("RDMA_CM_EVENT_DISCONNECTED came though neither end had called rdma_disconnect");
    finding.qp = process.qp(id.qp);
    add_disconnection(context, process, finding);
  }
}

void find_peers_that_left(const Context& context, Findings& findings) {
  const std::set<const Process*> explained = affected_by_errors(
      findings, [](const Finding& error) { return error.last_noticed() + kTimeToGiveUp >= error.process->end_time(); });
  std::set<const Connection*> reported;
  for (const Finding& finding : findings) {
    if (finding.severity != Severity::Note && finding.qp != nullptr) reported.insert(finding.qp->connection);
  }
  for (const Process& process : context.job.processes()) {
    const Connection* fatal = explained.contains(&process) ? nullptr : fatal_loss(process);
    for (const Connection& connection : process.connections) {
      if (!was_left(connection) || connection.peer_answered < context.job.since() || reported.contains(&connection))
        continue;
      const bool was_busy = connection.unfinished_send || connection.unanswered_since;
      // With both traces, an end in good order needs no word.
      const bool was_owed = connection.is_incoming ? connection.failed_with.has_value()
                                                   : connection.unanswered_since && process.fate() != Fate::Finished;
      if (connection.peer_process != nullptr && !was_owed) continue;
      const Moment at = {connection.peer_answered.value_or(0), connection.closed.value_or(Moment{}).site};
      Finding& finding = add(findings, process, at, left_by_peer(context, connection, at.time));
      if (&connection == fatal) {
        finding.reason += ", and the process then " + ended_text(process);
        finding.likely = !was_busy;
      }
      if (&connection == fatal || (!connection.is_incoming && connection.failed_with)) {
        finding.severity = Severity::Error;
      } else if (!connection.is_incoming && was_busy && process.fate() == Fate::Running) {
        finding.severity = Severity::Warning;
      }
      if (finding.severity != Severity::Note) finding.qp = process.qp(connection.qp);
      add_disconnection(context, process, finding);
    }
  }
}

}  // namespace rdmatrace::rules
