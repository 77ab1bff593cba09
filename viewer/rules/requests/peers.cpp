// A peer that is not ready, disagrees with us, or has gone.
#include <algorithm>

#include "tracer/api/requests.hpp"
#include "viewer/base/ranges.hpp"
#include "viewer/glossary/providers.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using How = read::Ending::How;

/// With many more missing than that, the list points at nobody.
constexpr size_t kMissingRanksNamed = 64;

Finding disagreement(std::string reason, std::string cause, std::string fix) {
  return {.rule = Rule::PeerMismatch, .reason = std::move(reason), .cause = std::move(cause), .fix = std::move(fix)};
}

/// `wrong` is addressed elsewhere than to `meant`, which is addressed to it.
Finding misaddressed(const Context& context, const Qp& wrong, const Qp& meant, const Qp& seen_from) {
  const std::string sender = qp_text(wrong, seen_from);
  const std::string partner = qp_text(meant, seen_from);
  Finding finding =
      wrong.dest_qp_num != meant.qp_num
          ? disagreement(fmt::format("{} has the wrong dest_qp_num", sender),
                         fmt::format("its dest_qp_num is {}, but the QP that is connected to it is {}",
                                     hex_text(wrong.dest_qp_num.value_or(0)), partner),
                         fmt::format("set dest_qp_num to {}; check how the numbers are exchanged, and their byte order",
                                     hex_text(meant.qp_num)))
          : disagreement(fmt::format("{} has the wrong address for its peer", sender),
                         fmt::format("it sends to {}, which is no address of {}, where {} is",
                                     path_text(wrong.path.value_or(model::Path{})),
                                     port_text(*meant.process, meant.context, meant.port), partner),
                         "use the GID or LID of the peer's own port; check how addresses are exchanged");
  if (wrong.connected)
    finding.evidence.push_back("it was connected " + context.when_and_where(*wrong.process, *wrong.connected));
  finding.subject = &wrong;
  finding.culprits = Processes{wrong.process};
  return finding;
}

/// The life that `qp` had before a reset, if that was connected to the same peer.
const Qp* before_reset(const Qp& qp) {
  if (!qp.follows_reset || qp.peer == nullptr) return nullptr;
  const Qp* found = nullptr;
  for (const Qp* other : qp.peer->pointed_at_by) {
    if (other->process == qp.process && other->id == qp.id && other->life.made.time < qp.life.made.time) found = other;
  }
  return found;
}

Verdict mtus_differ(const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const uint64_t ours = mtu_bytes(qp.path_mtu.value_or(0));
  const uint64_t theirs = mtu_bytes(qp.peer->path_mtu.value_or(0));
  // A message that fits one packet at both ends does not care.
  if (ours == 0 || theirs == 0 || ours == theirs || failed.work == nullptr ||
      failed.work->request.length <= std::min(ours, theirs))
    return std::nullopt;
  Finding finding = disagreement("the two ends disagree on path_mtu",
                                 fmt::format("path_mtu is {} bytes here and {} at {}, and the message has {}", ours,
                                             theirs, qp_text(*qp.peer, qp), bytes_text(failed.work->request.length)),
                                 "give both ends the same path_mtu, no larger than either port's active MTU");
  for (const auto& [end, other] : {std::pair(&qp, qp.peer), std::pair(qp.peer, &qp)}) {
    const Qp* earlier = before_reset(*end);
    if (earlier == nullptr || earlier->path_mtu != other->path_mtu) continue;
    finding.evidence.push_back(fmt::format("{} had path_mtu {} too, until it was reset and connected again",
                                           qp_text(*end, qp), mtu_bytes(earlier->path_mtu.value_or(0))));
    finding.culprits = Processes{end->process};
  }
  return finding;
}

Verdict psns_differ(const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  // A UC responder takes the PSN of each message as it comes.
  if (qp.type == IBV_QPT_UC || !qp.sq_psn || !qp.peer->rq_psn || qp.was_acknowledged() ||
      model::psns_agree(qp, *qp.peer))
    return std::nullopt;
  if (failed.status && !failed.is_any({IBV_WC_RETRY_EXC_ERR})) return std::nullopt;
  // The peer has counted on from its rq_psn if this QP sent to it before a reset.
  if (const Qp* earlier = before_reset(qp); earlier != nullptr && earlier->counts.sends != 0) return std::nullopt;
  return disagreement("the two ends disagree on the first PSN",
                      fmt::format("sq_psn is {} here, and rq_psn is {} at {}", hex_text(*qp.sq_psn),
                                  hex_text(*qp.peer->rq_psn), qp_text(*qp.peer, qp)),
                      "set each end's rq_psn to the other's sq_psn");
}

Verdict depths_differ(const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const Work* work = failed.work;
  if (work == nullptr || (work->request.opcode != IBV_WR_RDMA_READ && !format::is_atomic(work->request.opcode)))
    return std::nullopt;
  const std::optional<uint8_t> theirs = qp.peer->max_dest_rd_atomic;
  const bool is_refused = failed.is_any({IBV_WC_REM_INV_REQ_ERR});
  if (!failed.status && qp.max_rd_atomic == 0 && !qp.process->provider(qp.context).reads_with_no_depth) {
    Finding finding = disagreement("this QP may start no read or atomic", "max_rd_atomic is 0 on " + qp_text(qp),
                                   "set max_rd_atomic (initiator_depth, with rdma_cm) to at least 1");
    finding.likely = true;  // A device that has no table may take 0 for 1 too.
    return finding;
  }
  if (!is_refused || !theirs || (*theirs != 0 && theirs >= qp.max_rd_atomic)) return std::nullopt;
  Finding finding = disagreement("the peer accepts fewer reads and atomics at once than this end sends",
                                 fmt::format("max_rd_atomic is {} here, and max_dest_rd_atomic is {} at {}",
                                             qp.max_rd_atomic.value_or(0), *theirs, qp_text(*qp.peer, qp)),
                                 "make the peer's max_dest_rd_atomic at least this end's max_rd_atomic");
  finding.likely = *theirs != 0;
  return finding;
}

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

std::string untraced_peer_text(const Context& context, const Qp& qp) {
  std::string text = fmt::format("the peer, QP {}{}, is in none of these traces", hex_text(qp.dest_qp_num.value_or(0)),
                                 qp.path ? " at " + path_text(*qp.path) : "");
  const std::vector<int>& missing = context.job.missing_ranks();
  if (qp.process->rank() && !missing.empty() && missing.size() < context.job.processes().size() + kMissingRanksNamed)
    text +=
        fmt::format("; there is no trace of {} {}", missing.size() == 1 ? "rank" : "ranks", base::ranges_text(missing));
  return text;
}

Verdict wrong_destination(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  // A QP may be connected to itself on purpose, but then no other is connected to it.
  const bool took_own_number = qp.peer == &qp && qp.pointed_at_by.size() > 1;
  if (qp.is_opaque || (qp.peer != nullptr && model::points_back(*qp.peer, qp) && !took_own_number)) return std::nullopt;
  // A QP that is connected to ours, and that ours is not connected to.
  const auto sender_to_us = std::find_if(qp.pointed_at_by.begin(), qp.pointed_at_by.end(),
                                         [&](const Qp* other) { return other != qp.peer && other != &qp; });
  if (sender_to_us != qp.pointed_at_by.end() && !qp.was_acknowledged())
    return misaddressed(context, qp, **sender_to_us, qp);
  if (qp.peer == nullptr || took_own_number || !qp.peer->connected || qp.peer->is_opaque || qp.was_acknowledged())
    return std::nullopt;
  const Qp* rival = qp.peer->peer;
  if (rival == nullptr || rival->peer != qp.peer) return misaddressed(context, *qp.peer, qp, qp);
  return disagreement(fmt::format("{} has the dest_qp_num of a QP that is connected to another", qp_text(qp)),
                      fmt::format("its dest_qp_num {} is {}, which is paired with {}", hex_text(qp.peer->qp_num),
                                  qp_text(*qp.peer, qp), qp_text(*rival, qp)),
                      "check which QP's number is sent to whom");
}

Verdict peer_not_ready(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.qp.peer;
  if (peer == nullptr || peer->is_opaque || failed.qp.has_worked() || !peer->process->sees_end) return std::nullopt;
  const bool is_late = peer->connected && model::share_a_clock(*peer->process, *failed.qp.process) &&
                       peer->connected->time > failed.noticed;
  if (peer->connected && !is_late) return std::nullopt;
  const int state = peer->port != 0 ? IBV_QPS_INIT : IBV_QPS_RESET;
  Finding finding{.rule = Rule::PeerNotReady,
                  .reason = fmt::format("the peer, {}, was still in {}", qp_text(*peer, failed.qp), state_text(state)),
                  .cause = is_late
                               ? fmt::format("it reached RTR only {}, and dropped every packet before that",
                                             context.when_and_where(*peer->process, peer->connected.value_or(Moment{})))
                               : "it never reached RTR, and a QP drops every packet until then",
                  .fix = "let both ends reach RTR before either sends, with a handshake after ibv_modify_qp",
                  .blames_qp = peer,
                  .culprits = is_late ? Processes{} : Processes{peer->process}};
  if (peer->process != failed.qp.process && !is_late) {
    finding.evidence.push_back(last_action_text(context, *peer->process));
    finding.blames = peer->process;
  }
  return finding;
}

Verdict peer_mismatch(const Context& /*context*/, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (qp.peer == nullptr || qp.is_opaque || qp.peer->is_opaque) return std::nullopt;
  const auto is_plain = [](int type) { return type >= IBV_QPT_RC && type <= IBV_QPT_UD; };
  if (qp.type != qp.peer->type && is_plain(qp.type) && is_plain(qp.peer->type)) {
    return disagreement(
        "the two ends are of different types",
        fmt::format("this QP is {}, and {} is {}", type_text(qp.type), qp_text(*qp.peer, qp), type_text(qp.peer->type)),
        "make both QPs with the same qp_type");
  }
  return first_verdict(std::array{psns_differ, mtus_differ, depths_differ}, failed);
}

Finding peer_died(const Context& context, const Process& dead) {
  const read::Ending& ending = dead.ending();
  const std::string name = process_text(dead);
  Finding finding{.rule = Rule::PeerGone,
                  .reason = fmt::format("its peer, {}, {}", name, ended_text(dead)),
                  .evidence = {last_action_text(context, dead)},
                  .subject = &dead,
                  .blames = &dead,
                  .culprits = Processes{&dead},
                  .act = ended_text(dead)};
  finding.cause = ending.time
                      ? fmt::format("{} {} at {}", name, ended_text(dead), context.when(*ending.time))
                      : fmt::format("{} ended without a record, as after SIGKILL; its last sign of life was at {}",
                                    name, context.when(dead.last_seen));
  finding.fix =
      ending.how == How::Exit
          ? fmt::format("read the output of {}; if it left on purpose, make it wait until its peers are done", name)
          : fmt::format("find what ended {}: look on {} for the OOM killer (dmesg), a scheduler's limit or a crash",
                        name, base::printable(dead.trace->process().host));
  return finding;
}

Verdict peer_gone(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.qp.peer;
  if (peer == nullptr) return std::nullopt;
  const Process& other = *peer->process;
  const std::string name = qp_text(*peer, failed.qp);
  const Retries retries = retries_of(failed.qp);
  const Time deadline = model::on_clock_of(*peer, failed.qp, first_try_ends(failed, retries.shortest_try));
  const Time sure_until = model::on_clock_of(*peer, failed.qp, first_try_ends(failed, retries.longest_try));
  // On a card that waits longer, the tries had begun before the peer went, and it may have gone because of them.
  const auto hedged = [&](Finding finding, Time gone) {
    if (gone <= sure_until) return finding;
    finding.likely = true;
    finding.evidence.push_back(
        fmt::format("this card can take up to {} to give up, so the path may have failed before "
                    "the peer went",
                    base::duration_text(retries.tries * retries.longest_try)));
    return finding;
  };
  const bool is_estimate = !model::share_a_clock(other, *failed.qp.process);
  const bool gave_up_too = peer->failure && peer->failure->wc.status == IBV_WC_RETRY_EXC_ERR;
  const bool failed_first =
      peer->failure && !gave_up_too && !(peer->drained && peer->drained->time <= peer->failure->first_time);
  if (failed_first) {
    return Finding{.rule = Rule::PeerGone,
                   .reason = fmt::format("the peer, {}, had failed", name),
                   .cause = fmt::format("it was in the error state, with {}", status_text(peer->failure->wc.status)),
                   .fix = "find why the peer's QP failed",
                   .likely = true,
                   .blames_qp = peer};
  }
  const std::optional<Moment> closed = peer->closed();
  if (closed && closed->time <= deadline && !gave_up_too) {
    const char* how = peer->drained ? "moved to the error state" : peer->ended_by_reset ? "reset" : "destroyed";
    return hedged(
        {.rule = Rule::PeerGone,
         .reason = fmt::format("the peer, {}, had been {}", name, how),
         .cause = fmt::format("it was {} {}", how, context.when_and_where(other, *closed)),
         .fix = "agree on the end of the connection, and close a QP only when its peer has nothing more to send",
         .likely = is_estimate,
         .subject = peer,
         .blames = &other != failed.qp.process ? &other : nullptr,
         .culprits = Processes{&other}},
        closed->time);
  }
  const read::Ending& ending = other.ending();
  if (&other == failed.qp.process || !other.sees_end || ending.how == How::Running || gave_up_too) return std::nullopt;
  // `run` learns of a death only when it reaps the process.
  const Time end = ending.tid != 0 ? ending.time.value_or(0) : other.last_seen;
  const bool was_reaped_later = ending.time > failed.noticed_at_peer() && ending.tid == 0;
  if (end > deadline || was_reaped_later) return std::nullopt;
  Finding finding = peer_died(context, other);
  finding.likely = is_estimate || !ending.time;
  // A process that was killed did not go because of the path.
  return ending.how == How::Exit ? hedged(std::move(finding), end) : finding;
}

}  // namespace rdmatrace::rules
