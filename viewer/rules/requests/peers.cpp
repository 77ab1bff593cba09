// A peer that is not ready, or disagrees with us.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

/// With many more missing than that, the list points at nobody.
constexpr size_t kMissingRanksNamed = 64;
constexpr uint32_t kLargestQpNumber = 0xffffff;

Finding disagreement(std::string_view what, NamedValue ours, std::string cause) {
  return {.rule = Rule::PeerMismatch,
          .reason = fmt::format("the two ends disagree on {}", what),
          .cause = std::move(cause),
          .values = {std::move(ours)}};
}

/// `wrong` is addressed elsewhere than to `meant`, which is addressed to it.
Finding misaddressed(const Context& context, const Qp& wrong, const Qp& meant, const Qp& seen_from) {
  const std::string sender = qp_text(wrong, seen_from);
  const std::string why = fmt::format("the QP that is connected to it is {}", qp_text(meant, seen_from));
  const std::string fix = "check how the two ends exchange their numbers and addresses, and in which byte order";
  Finding finding =
      wrong.dest_qp_num != meant.qp_num
          ? violation(Rule::PeerMismatch, "dest_qp_num of " + sender, hex_text(wrong.dest_qp_num.value_or(0)),
                      hex_text(meant.qp_num), why, fix)
          : violation(Rule::PeerMismatch, "the destination of " + sender, path_text(wrong.path.value_or(model::Path{})),
                      "an address of " + port_text(meant), why, fix);
  if (wrong.connected)
    finding.evidence.push_back("it was connected " + context.when_and_where(*wrong.process, *wrong.connected));
  finding.subject = &wrong;
  finding.culprits = Processes{wrong.process};
  return finding;
}

/// The life that `qp` had before a reset, if that was connected to the same peer.
const Qp* before_reset(const Qp& qp) {
  const Qp* earlier = qp.peer != nullptr ? qp.earlier_life() : nullptr;
  return earlier != nullptr && earlier->peer == qp.peer ? earlier : nullptr;
}

Verdict mtus_differ(const Context& /*context*/, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const uint64_t ours = mtu_bytes(qp.path_mtu.value_or(0));
  const uint64_t theirs = mtu_bytes(qp.peer->path_mtu.value_or(0));
  // A message that fits one packet at both ends does not care.
  if (ours == 0 || theirs == 0 || ours == theirs || failed.work == nullptr ||
      failed.work->request.length <= std::min(ours, theirs))
    return std::nullopt;
  Finding finding = disagreement("path_mtu", {"path_mtu", ours},
                                 fmt::format("path_mtu is {} bytes here and {} at {}, and the message has {}", ours,
                                             theirs, qp_text(*qp.peer, qp), bytes_text(failed.work->request.length)));
  for (const auto& [end, other] : {std::pair(&qp, qp.peer), std::pair(qp.peer, &qp)}) {
    const Qp* earlier = before_reset(*end);
    if (earlier == nullptr || earlier->path_mtu != other->path_mtu) continue;
    finding.evidence.push_back(fmt::format("{} had path_mtu {} too, until it was reset and connected again",
                                           qp_text(*end, qp), mtu_bytes(earlier->path_mtu.value_or(0))));
    finding.culprits = Processes{end->process};
  }
  return finding;
}

Verdict psns_differ(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const bool is_unanswered = !failed.status || failed.is_any({IBV_WC_RETRY_EXC_ERR});
  if (Verdict verdict = is_unanswered ? reset_at_one_end(context, qp) : std::nullopt) return verdict;
  // A UC responder takes the PSN of each message as it comes.
  if (qp.type == IBV_QPT_UC || !qp.sq_psn || !qp.peer->rq_psn || qp.was_acknowledged() ||
      model::psns_agree(qp, *qp.peer) || !is_unanswered)
    return std::nullopt;
  // The peer has counted on from its rq_psn if this QP sent to it before a reset.
  if (const Qp* earlier = before_reset(qp); earlier != nullptr && earlier->counts.sends != 0) return std::nullopt;
  return disagreement("the first PSN", {"sq_psn", *qp.sq_psn},
                      fmt::format("sq_psn is {} here, and rq_psn is {} at {}", hex_text(*qp.sq_psn),
                                  hex_text(*qp.peer->rq_psn), qp_text(*qp.peer, qp)));
}

Verdict depths_differ(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const Work* work = failed.work;
  if (work == nullptr || (work->request.opcode != IBV_WR_RDMA_READ && !format::is_atomic(work->request.opcode)))
    return std::nullopt;
  const std::optional<uint8_t> theirs = qp.peer->max_dest_rd_atomic;
  const bool is_refused = failed.is_any({IBV_WC_REM_INV_REQ_ERR});
  if (!failed.status && qp.max_rd_atomic == 0 && !qp.process->provider(qp.context).reads_with_no_depth) {
    Finding finding = no_read_depth(qp);
    finding.likely = true;  // A device that has no table may take 0 for 1 too.
    return with_cm_depth(context, qp, std::move(finding));
  }
  if (!is_refused || !theirs || (*theirs != 0 && theirs >= qp.max_rd_atomic)) return std::nullopt;
  Finding finding =
      disagreement("how many reads and atomics may be in flight", {"max_rd_atomic", qp.max_rd_atomic.value_or(0)},
                   fmt::format("max_rd_atomic is {} here, and max_dest_rd_atomic is {} at {}",
                               qp.max_rd_atomic.value_or(0), *theirs, qp_text(*qp.peer, qp)));
  finding.likely = *theirs != 0;
  return with_cm_depth(context, qp, std::move(finding));
}

/// An id with no QP gives its peer the qp_num of its rdma_conn_param, which most programs leave at 0.
Verdict peer_has_no_qp(const Context& context, const Qp& qp) {
  const model::CmId* id = find_in(qp.process->ids, qp.cm_id);
  if (id == nullptr || id->peer == nullptr || id->peer->qp != 0 || qp.dest_qp_num != 0U) return std::nullopt;
  const model::CmId& peer = *id->peer;
  return Finding{.rule = Rule::CmState,
                 .reason = fmt::format("the peer's {} has no QP", object_name(peer.id)),
                 .cause = fmt::format("it called {} without one {}, so dest_qp_num is 0 here", peer.step_name(),
                                      context.when_and_where(*peer.process, peer.last_step)),
                 .fix = fmt::format("call rdma_create_qp on that id before {}", peer.step_name()),
                 .culprits = Processes{peer.process}};
}

}  // namespace

Verdict reset_at_one_end(const Context& context, const Qp& qp) {
  if (qp.type != IBV_QPT_RC || qp.peer == nullptr || qp.is_opaque || qp.peer->is_opaque) return std::nullopt;
  // A QP that is connected to itself resets both ends, and a peer that has gone may have been reset too.
  if ((qp.peer->process == qp.process && qp.peer->id == qp.id) ||
      qp.peer->life.ended_before(model::on_clock_of(*qp.peer, qp, qp.sends.first_post)))
    return std::nullopt;
  const Qp* ours = before_reset(qp);
  const Qp* theirs = qp.peer->peer == &qp ? before_reset(*qp.peer) : nullptr;
  const bool sends_anew = ours != nullptr && ours->was_acknowledged() && ours->sq_psn == qp.sq_psn;
  const bool expects_anew = theirs != nullptr && qp.was_acknowledged() && theirs->rq_psn == qp.peer->rq_psn &&
                            model::on_clock_of(*theirs, qp, qp.sends.last_success) < qp.peer->life.made.time;
  if (!sends_anew && !expects_anew) return std::nullopt;
  const Qp& reset = sends_anew ? qp : *qp.peer;
  return Finding{
      .rule = Rule::PeerMismatch,
      .reason = fmt::format("only {} was reset, so the two ends disagree on the PSN", qp_text(reset, qp)),
      .cause = fmt::format("it was reset {}, and began again with {} {}, while {} has counted on from that",
                           context.when_and_where(*reset.process, reset.life.made), sends_anew ? "sq_psn" : "rq_psn",
                           hex_text((sends_anew ? qp.sq_psn : reset.rq_psn).value_or(0)),
                           qp_text(sends_anew ? *qp.peer : qp, qp)),
      .fix = "reset both ends, and connect them again with PSNs that they agree on",
      .culprits = Processes{reset.process}};
}

Finding with_cm_depth(const Context& context, const Qp& requester, Finding finding) {
  const model::CmId* own = find_in(requester.process->ids, requester.cm_id);
  if (own == nullptr) return finding;
  const model::CmId* peer = own->peer;
  const bool is_own = own->initiator_depth == 0U;
  if (!is_own && (peer == nullptr || peer->responder_resources != 0U)) {
    finding.fix = "raise initiator_depth in this end's rdma_conn_param, and responder_resources in the peer's";
    return finding;
  }
  const model::CmId& giver = is_own ? *own : *peer;
  const char* field = is_own ? "initiator_depth" : "responder_resources";
  finding.cause += fmt::format("; rdma_cm set that because {} gave {} 0 to {} {}", process_text(*giver.process), field,
                               giver.step_name(), context.when_and_where(*giver.process, giver.last_step));
  finding.fix = fmt::format("raise {} in the rdma_conn_param of that {}", field, giver.step_name());
  finding.culprits = Processes{giver.process};
  return finding;
}

std::string untraced_peer_text(const Context& context, const Qp& qp) {
  std::string text = fmt::format("the peer, QP {}{}, is in none of these traces", hex_text(qp.dest_qp_num.value_or(0)),
                                 qp.path ? " at " + path_text(*qp.path) : "");
  const size_t missing = context.job.missing_count(*qp.process);
  if (missing != 0 && missing < context.job.processes().size() + kMissingRanksNamed)
    text += "; there is no trace of " + ranks_text(context.job.missing_ranks(*qp.process));
  return text;
}

const Qp* heir_of_peer(const Qp& qp) {
  if (qp.peer == nullptr || !qp.peer->life.ended || qp.is_opaque) return nullptr;
  const auto heir = std::ranges::find_if(qp.pointed_at_by, [&](const Qp* other) {
    return other->process == qp.peer->process && other->id != qp.peer->id && other != &qp &&
           other->life.made.time > qp.peer->life.made.time;
  });
  return heir != qp.pointed_at_by.end() ? *heir : nullptr;
}

Verdict wrong_destination(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (Verdict verdict = peer_has_no_qp(context, qp)) return verdict;
  if (const Qp* heir = heir_of_peer(qp);
      heir != nullptr && failed.post_time() &&
      qp.peer->life.ended_before(model::on_clock_of(*qp.peer, qp, failed.post_time().value_or(0)))) {
    Finding finding = misaddressed(context, qp, *heir, qp);
    finding.cause += fmt::format(", which replaced {} after that was destroyed {}", qp_text(*qp.peer),
                                 context.when_and_where(*heir->process, qp.peer->life.ended.value_or(Moment{})));
    finding.fix = "send the new QP's number to this end, and reset and connect this end again";
    finding.likely = !share_a_clock(qp, *heir);
    return finding;
  }
  if (const uint32_t number = qp.dest_qp_num.value_or(0);
      number > kLargestQpNumber && qp.pointed_at_by.empty() && !qp.was_acknowledged()) {
    const uint32_t swapped = __builtin_bswap32(number);
    const Qp* meant = qp.path ? context.job.qp_at(qp, *qp.path, swapped, failed.noticed) : nullptr;
    return violation(Rule::PeerMismatch, "dest_qp_num of " + qp_text(qp), hex_text(number),
                     meant != nullptr ? hex_text(swapped) : "at most " + hex_text(kLargestQpNumber),
                     meant != nullptr ? "with its bytes swapped, it is the number of " + qp_text(*meant, qp)
                                      : "a QP's number has 24 bits",
                     "convert the number's byte order once at each end, or at neither");
  }
  // A QP may be connected to itself on purpose, but then no other is connected to it.
  const bool took_own_number = qp.peer == &qp && qp.pointed_at_by.size() > 1;
  if (qp.is_opaque || (qp.peer != nullptr && model::points_back(*qp.peer, qp) && !took_own_number)) return std::nullopt;
  // A QP that is connected to ours, and that ours is not connected to.
  const auto sender_to_us =
      std::ranges::find_if(qp.pointed_at_by, [&](const Qp* other) { return other != qp.peer && other != &qp; });
  if (sender_to_us != qp.pointed_at_by.end() && !qp.was_acknowledged())
    return misaddressed(context, qp, **sender_to_us, qp);
  if (qp.peer == nullptr || took_own_number || !qp.peer->connected || qp.peer->is_opaque || qp.was_acknowledged())
    return std::nullopt;
  const Qp* rival = qp.peer->peer;
  if (rival == nullptr || rival->peer != qp.peer) return misaddressed(context, *qp.peer, qp, qp);
  return violation(
      Rule::PeerMismatch, "dest_qp_num of " + qp_text(qp), hex_text(qp.peer->qp_num), "that of its own peer",
      fmt::format("that is {}, which is connected to another QP, {}", qp_text(*qp.peer, qp), qp_text(*rival, qp)),
      "check which QP's number is sent to whom");
}

Verdict not_ready(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.peer();
  if (peer == nullptr || peer->is_opaque || !peer->process->knows(kFinalState)) return std::nullopt;
  const bool is_late = peer->connected && share_a_clock(*peer, failed.qp) && peer->connected->time > failed.noticed;
  if (peer->connected && !is_late) return std::nullopt;
  Finding finding{.rule = Rule::PeerNotReady,
                  .reason = fmt::format("the peer, {}, was still in {}", qp_text(*peer, failed.qp),
                                        peer->port != 0 ? "INIT" : "RESET"),
                  .cause = "a QP drops every packet before RTR, and it " +
                           (is_late ? "reached RTR only " +
                                          context.when_and_where(*peer->process, peer->connected.value_or(Moment{}))
                                    : "never reached RTR"),
                  .follows_object = peer,
                  .culprits = is_late ? Processes{} : Processes{peer->process}};
  if (peer->process != failed.qp.process && !is_late) {
    finding.evidence.push_back(last_action_text(context, *peer->process));
    finding.follows_process = peer->process;
  }
  return finding;
}

Verdict peer_not_ready(const Context& context, const FailedRequest& failed) {
  return failed.qp.has_worked() ? std::nullopt : not_ready(context, failed);
}

Verdict peer_mismatch(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (qp.peer == nullptr || qp.is_opaque || qp.peer->is_opaque) return std::nullopt;
  const auto is_plain = [](int type) { return type >= IBV_QPT_RC && type <= IBV_QPT_UD; };
  if (qp.type != qp.peer->type && is_plain(qp.type) && is_plain(qp.peer->type))
    return disagreement("qp_type", {"qp_type", type_text(qp.type)},
                        fmt::format("this QP is {}, and {} is {}", type_text(qp.type), qp_text(*qp.peer, qp),
                                    type_text(qp.peer->type)));
  return first_verdict(std::array{psns_differ, mtus_differ, depths_differ}, context, failed);
}

}  // namespace rdmatrace::rules
