// A peer that has closed its QP, or has ended.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using How = read::Ending::How;

/// If the peer closed before this time, its closing explains the timeout. If later, the path had already failed.
/// `one_try` is how long the device is taken to wait for each acknowledgement.
Time first_try_ends(const FailedRequest& failed, Time one_try) {
  const Qp& qp = failed.qp;
  const Retries retries = retries_of(qp);
  Time began = std::max(failed.work != nullptr ? failed.work->posted.time : failed.noticed, qp.sends.last_success);
  // Of a request that was found in a ring, it is known only that its tries had run out by then.
  if (qp.failure && qp.failure->found) began = failed.noticed - retries.tries * one_try;
  // Before its tries began to run out, it may have waited for any time on a peer that had no receive.
  if (failed.status && qp.rnr_retry != 0) began = std::max(began, failed.noticed - retries.tries * one_try);
  return std::min(began + 2 * retries.shortest_try + kSendDelay, failed.noticed);
}

}  // namespace

Finding peer_closed(const Context& context, const Qp& peer, const Qp& seen_from) {
  const char* how = peer.drained ? "moved to the error state" : peer.ended_by_reset ? "reset" : "destroyed";
  return {
      .rule = Rule::PeerGone,
      .reason = fmt::format("the peer, {}, had been {}", qp_text(peer, seen_from), how),
      .cause =
          fmt::format("it was {} {}", how, context.when_and_where(*peer.process, peer.closed().value_or(Moment{}))),
      .fix = "agree on the end of the connection, and close a QP only when its peer has nothing more to send or await",
      .rests_on_order = true,
      .subject = &peer,
      .follows_process = peer.process != seen_from.process ? peer.process : nullptr,
      .culprits = Processes{peer.process}};
}

void weigh_giving_up(const Context& context, const Process& process, Finding& finding) {
  if (process.fate() != Fate::GaveUp || !process.launch) return;
  const EndingOrder& order = context.endings[*process.launch];
  // Of ranks that abort together, even the first has most likely only met its watchdog.
  const bool is_first =
      !order.together.empty() && order.together.front() == &process && process.ending().how == How::Exit;
  if (!is_first && std::ranges::count(order.together, &process) != 0) {
    finding.culprits = Processes{};
    finding.evidence.emplace_back(
        "most ranks ended in the same way at that time, as they do when a watchdog times out");
  } else if (!process.knows(kAllQueues)) {
    finding.likely = true;
    finding.evidence.emplace_back("its traffic was not visible, so it may have given up because of another rank");
    if (order.unrecorded.empty()) return;
    finding.evidence.push_back(processes_text(order.unrecorded) +
                               " left no record of ending, and may have ended before it");
    finding.culprits = Processes{};
  }
}

Finding peer_died(const Context& context, const Process& dead) {
  const read::Ending& ending = dead.ending();
  const std::string name = process_text(dead);
  Finding finding{
      .rule = Rule::PeerGone,
      .reason = fmt::format("its peer, {}, {}", name, ended_text(dead)),
      .cause = ending.time ? fmt::format("{} {} at {}", name, ended_text(dead), context.when(*ending.time))
                           : fmt::format("{} {}, as after SIGKILL; its last sign of life was at {}", name,
                                         ending.is_unseen ? "left no record of an end" : "ended without a record",
                                         context.when(dead.last_seen)),
      .fix =
          ending.how == How::Exit
              ? fmt::format("read the output of {}; if it left on purpose, make it wait until its peers are done", name)
              : fmt::format("find what ended {}: look on {} for the OOM killer (dmesg), a scheduler's limit or a crash",
                            name, host_text(dead)),
      .evidence = {last_action_text(context, dead)},
      .rests_on_order = true,
      .subject = &dead,
      .follows_process = &dead,
      .culprits = Processes{&dead},
      .act = ended_text(dead)};
  weigh_giving_up(context, dead, finding);
  return finding;
}

bool was_left(const model::Connection& connection) {
  if (!connection.opened || !connection.closed || !connection.peer_answered) return false;
  if (const Process* peer = connection.peer_process) {
    // Where either end failed then, the rules that have both traces say more.
    const Time time = connection.closed->time;
    const bool has_failed =
        connection.is_incoming ? ended_badly_by(*connection.process, time) : connection.failed_with.has_value();
    if (has_failed || ended_badly_by(*peer, time) || peer->fate() == Fate::Unrecorded) return false;
  }
  if (!connection.failed_with) return connection.end == model::Connection::End::PeerDisconnected;
  // If the peer's host answered at once, the path was sound, and it was the peer's QP that had gone.
  return connection.failed_with == IBV_WC_RETRY_EXC_ERR &&
         *connection.peer_answered - connection.failed_at < kEndedTogether;
}

Verdict client_vanished(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (qp.connection == nullptr || !qp.connection->is_incoming || qp.peer != nullptr || !qp.has_worked() ||
      !failed.is_any({IBV_WC_RETRY_EXC_ERR}))
    return std::nullopt;
  const Time began = failed.earliest_try() + kWindDown;
  const std::vector<Success>& successes = context.successes(*qp.process);
  const auto first = std::ranges::upper_bound(successes, began, {}, &Success::time);
  const auto last = std::ranges::lower_bound(first, successes.end(), failed.noticed, {}, &Success::time);
  const auto is_of_another_host = [&](const Success& success) {
    return success.on->context == qp.context && success.on->port == qp.port &&
           success.on->peer.address != qp.connection->peer.address;
  };
  if (std::none_of(first, last, is_of_another_host)) return std::nullopt;
  return Finding{
      .rule = Rule::PeerLeft,
      .reason = fmt::format("the client at {} stopped answering", qp.connection->peer.text()),
      .cause = fmt::format("its host or the path to it has most likely gone: between {} and {}, other clients "
                           "reached {}",
                           context.when(began), context.when(failed.noticed), port_text(qp)),
      .likely = true,
      .severity = Severity::Warning};
}

/// A process that is killed loses its memory a moment before its QPs, and its card refuses requests in between.
Verdict peer_dying(const Context& context, const FailedRequest& failed) {
  const Process* other = failed.qp.peer != nullptr ? failed.qp.peer->process : nullptr;
  if (other == nullptr || other->fate() != Fate::Killed || other->last_seen > failed.noticed_at_peer())
    return std::nullopt;
  return other->end_time() - failed.noticed_at_peer() < kEndedTogether ? Verdict(peer_died(context, *other))
                                                                       : std::nullopt;
}

Verdict peer_gone(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.qp.peer;
  const model::QpFailure* theirs = failed.peers_failure();
  if (peer == nullptr || (theirs != nullptr && theirs->wc.status == IBV_WC_RETRY_EXC_ERR)) return std::nullopt;
  if (theirs != nullptr && !(peer->drained && peer->drained->time <= theirs->first_time)) {
    return Finding{.rule = Rule::PeerGone,
                   .reason = fmt::format("the peer, {}, had failed", qp_text(*peer, failed.qp)),
                   .cause = fmt::format("it was in the error state, with {}", status_text(theirs->wc.status)),
                   .fix = "find why the peer's QP failed",
                   .likely = true,
                   .follows_object = peer};
  }
  // The peer was there to take the message, so its going is not what held the request up.
  if (!failed.status && failed.work != nullptr && was_received(failed.qp, *failed.work)) return std::nullopt;
  const Process& other = *peer->process;
  const read::Ending& ending = other.ending();
  const Retries retries = retries_of(failed.qp);
  const auto deadline = [&](Time one_try) {
    return model::on_clock_of(*peer, failed.qp, first_try_ends(failed, one_try));
  };
  const Time closed = peer->open_until();
  const bool has_closed = closed <= deadline(retries.shortest_try);
  // `run` learns of a death only when it reaps the process.
  const Time gone = has_closed ? closed : ending.tid != 0 ? ending.time.value_or(0) : other.last_seen;
  const bool has_ended = &other != failed.qp.process && other.knows(kFinalState) && ending.how != How::Running &&
                         gone <= deadline(retries.shortest_try) &&
                         !(ending.time > failed.noticed_at_peer() && ending.tid == 0);
  if (!has_closed && !has_ended) return std::nullopt;
  Finding finding = has_closed ? peer_closed(context, *peer, failed.qp) : peer_died(context, other);
  finding.likely = finding.likely || !share_a_clock(other, *failed.qp.process) || (!has_closed && !ending.time);
  // On a card that waits longer, the tries had begun before the peer went. Unless it was killed, it may have gone
  // because of them.
  if ((has_closed || ending.how == How::Exit) && gone > deadline(retries.longest_try)) {
    finding.likely = true;
    finding.evidence.push_back(
        fmt::format("this card can take up to {} to give up, so the path may have failed before the peer went",
                    duration_text(retries.longest_wait())));
  }
  return finding;
}

}  // namespace rdmatrace::rules
