// What awaits a message at the other end. On a connected QP the nth message takes the nth receive, so no clock is
// needed to pair them.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

constexpr uint8_t kForEver = 7;
using model::kGrhBytes;

/// The receive that `message` meets.
const Work* receive_for(const Qp& sender, const Work& message) {
  const Qp& peer = *sender.peer;
  const model::QpFailure* failure = peer.failure.get();
  if (failure != nullptr && failure->work && failure->work->is_receive && failure->wc.status != IBV_WC_WR_FLUSH_ERR)
    return &*failure->work;
  if (message.is_from_ring) return nullptr;
  // An SRQ gives its receives out in order, but its other QPs may have taken the oldest.
  if (peer.srq != 0) return peer.receive_queue().oldest_awaited();
  const auto is_it = [&](const Work& receive) {
    return static_cast<uint32_t>(receive.position - peer.base.receives) == sender.number_of(message);
  };
  for (const auto receives : {failure != nullptr ? std::span<const Work>(failure->receives) : std::span<const Work>(),
                              peer.receives.pending.items()}) {
    const auto found = std::ranges::find_if(receives, is_it);
    if (found != receives.end()) return &*found;
  }
  return nullptr;
}

/// What the peer's own counters say of its receives. Nothing if they show that one was there.
std::optional<std::string> shortage_at(const Qp& sender, const Work* message) {
  const Qp& peer = *sender.peer;
  if (!peer.counts.exact || sender.is_hidden) return std::nullopt;
  if (const model::Srq* srq = find_in(peer.process->srqs, peer.srq)) {
    uint64_t unpolled = 0;
    if (message != nullptr) unpolled = static_cast<uint32_t>(sender.number_of(*message) - peer.counts.receives_done);
    if (!srq->counts.exact || srq->counts.receives > srq->counts.receives_done + unpolled) return std::nullopt;
    return fmt::format("its SRQ, {}, was given {} in all, and all were used", object_name(srq->id),
                       count_text(srq->counts.receives, "receive"));
  }
  // UC does not try again, so a receive that comes after its message is none. Once messages have been dropped, their
  // numbers no longer pair them with receives, so this goes by the oldest receive that none took.
  const Work* late = message != nullptr && sender.type == IBV_QPT_UC ? peer.receives.oldest_awaited() : nullptr;
  if (late != nullptr && share_a_clock(sender, peer) && late->posted.time > message->posted.time + kDatagramFlightTime)
    return fmt::format("it had {} for {}, and posted {} only {} after the last",
                       count_text(peer.counts.receives_done, "receive"), count_text(sender.counts.messages, "message"),
                       work_text(*late), duration_text(late->posted.time - message->posted.time));
  if (message == nullptr || peer.srq != 0 ||
      static_cast<int32_t>(peer.counts.receives - sender.number_of(*message)) > 0)
    return std::nullopt;
  return fmt::format(
      "it posted {} {}, and this was message number {}", count_text(peer.counts.receives, "receive"),
      peer.follows_reset ? "since it was reset" : "in all",
      sender.counts.messages - static_cast<uint32_t>(sender.counts.messages - 1 - sender.number_of(*message)));
}

}  // namespace

Finding lacked_receive(const Context& context, const Qp& sender, const Qp* peer, const std::string& name,
                       std::string cause) {
  Finding finding{Rule::NoReceivePosted, fmt::format("the peer, {}, had no receive posted", name), std::move(cause)};
  if (peer != nullptr) finding.culprits = Processes{peer->process};
  if (peer == nullptr || peer->process == sender.process) return finding;
  finding.evidence.push_back(last_action_text(context, *peer->process));
  finding.follows_process = peer->process;
  return finding;
}

void add_misplaced_receives(const Context& context, const Qp& qp, Finding& finding) {
  const Process& process = *qp.process;
  const auto found = [&](const model::Counts& counts, const std::string& where, std::string fix) {
    const bool has_some = counts.exact && counts.errors == 0 && counts.receives > counts.receives_done;
    if (!has_some) return false;
    finding.cause += fmt::format("; {} {}", count_text(counts.receives - counts.receives_done, "receive"), where);
    finding.fix = std::move(fix);
    return true;
  };
  if (qp.counts.receives_done != 0 || qp.receive_queue().first_post != 0) return;
  if (const Qp* earlier = qp.earlier_life();
      earlier != nullptr &&
      found(earlier->counts, "had been discarded when it was reset, " + context.when_and_where(process, qp.life.made),
            "post the receives after the reset, once the QP is in INIT again"))
    return;
  for (const auto& [id, srq] : process.srqs) {
    const bool is_used =
        std::ranges::any_of(process.qps, [&srq = srq](const auto& each) { return each->srq == srq.id; });
    if (!is_used && found(srq.counts, fmt::format("went to {}, and the QP was not made with that SRQ", object_name(id)),
                          "set srq in the QP's ibv_qp_init_attr, or post the receives to the queue that the QP has"))
      return;
  }
  // In a process with more QPs, another's receives are most likely its own.
  for (const auto& other : std::span(process.qps).first(process.qps.size() == 2 ? 2 : 0)) {
    if (other->id != qp.id && other->counts.receives_done == 0 &&
        (other->peer == nullptr || other->peer->counts.messages == 0) &&
        found(
            other->counts, fmt::format("went to {} instead", qp_text(*other)),
            other->counts.messages != 0
                ? "send the reply on the QP that the request came in on, which its completion's qp_num names"
                : "post the receive on the QP that the message arrives at, or send on the QP that is connected to it"))
      return;
  }
  finding.fix +=
      "; if the peer is meant to post none, check the opcode: it takes an IBV_WR_ constant, not an IBV_WC_ "
      "one, and only a plain write, a read or an atomic needs no receive";
}

Verdict no_receive_posted(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const Work* work = failed.work;
  const bool is_reported = failed.is_any({IBV_WC_RNR_RETRY_EXC_ERR});
  const std::optional<std::string> shortage = qp.peer != nullptr ? shortage_at(qp, work) : std::nullopt;
  const bool is_never_reported = qp.rnr_retry.value_or(0) >= kForEver || qp.type == IBV_QPT_UC;
  const bool is_proved = !failed.status && work != nullptr && format::is_message(work->request.opcode) &&
                         is_never_reported && shortage && qp.peer->connected;
  if (!is_reported && !is_proved) return std::nullopt;

  const std::string peer = qp.peer != nullptr ? qp_text(*qp.peer, qp) : "QP " + hex_text(qp.dest_qp_num.value_or(0));
  Finding finding = lacked_receive(context, qp, qp.peer, peer,
                                   shortage.value_or("the peer answered \"receiver not ready\" to every try"));
  if (qp.rnr_retry)
    finding.evidence.push_back(
        fmt::format("rnr_retry is {}, so the sender {}", *qp.rnr_retry,
                    *qp.rnr_retry >= kForEver ? "tries again for ever" : "gave up after that many more tries"));
  if (is_reported) finding.fix += "; rnr_retry 7 makes the sender wait instead";
  if (is_reported && qp.cm_id != 0) {
    const model::CmId* id = find_in(qp.process->ids, qp.cm_id);
    finding.fix += fmt::format(", and rdma_cm takes it from the rnr_retry_count that the peer gives to {}",
                               id != nullptr && id->is_passive ? "rdma_connect" : "rdma_accept");
  }
  if (shortage) add_misplaced_receives(context, *qp.peer, finding);
  if (const std::optional<Time> spent = shortage ? qp.peer->process->limit_spent(qp.peer->srq) : std::nullopt) {
    finding.cause += "; its limit was not set again after IBV_EVENT_SRQ_LIMIT_REACHED at " + context.when(*spent);
    finding.fix = "a limit gives one event, so arm it again with ibv_modify_srq after each; otherwise " + finding.fix;
  }
  if (qp.peer == nullptr) finding.evidence.push_back(untraced_peer_text(context, qp));
  if (const Work* late = qp.peer != nullptr && work != nullptr && !shortage ? receive_for(qp, *work) : nullptr)
    finding.evidence.push_back(
        fmt::format("{} came too late, {}", work_text(*late), context.when_and_where(*qp.peer->process, late->posted)));
  return finding;
}

Verdict too_long_for(const Context& context, const Qp& sender, const Work& message, const Qp& receiver,
                     const Work& receive) {
  const uint64_t needed = message.request.length + (receiver.is_datagram() ? kGrhBytes : 0);
  if (!receive.has_length() || needed <= receive.request.length) return std::nullopt;
  return Finding{
      .rule = Rule::ReceiveTooSmall,
      .reason = fmt::format("{} were sent into a receive of {}", bytes_text(message.request.length),
                            bytes_text(receive.request.length)),
      .cause = fmt::format("the peer's receive is {} too short{}", count_text(needed - receive.request.length, "byte"),
                           receiver.is_datagram() ? ", since every UD receive begins with 40 bytes for the GRH" : ""),
      .evidence = {fmt::format("{} was posted on {} {}", work_text(receive), qp_text(receiver, sender),
                               context.when_and_where(*receiver.process, receive.posted))},
      .values = {{"length", message.request.length}, {"receive_length", receive.request.length}}};
}

Verdict bad_receive(const Context& context, const FailedRequest& failed) {
  const Work* message = failed.work;
  if (message != nullptr && message->is_receive) {
    if (!failed.is_any({IBV_WC_LOC_LEN_ERR})) return std::nullopt;
    return Finding{Rule::ReceiveTooSmall, "a message was longer than the receive",
                   fmt::format("the receive has room for {}{}", bytes_text(message->request.length),
                               failed.qp.is_datagram() ? ", of which the GRH takes 40" : "")};
  }
  const bool takes_data = message != nullptr && format::is_message(message->request.opcode) &&
                          message->request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM;
  const Work* receive = takes_data && failed.qp.peer != nullptr ? receive_for(failed.qp, *message) : nullptr;
  if (receive == nullptr) return std::nullopt;
  const Qp& peer = *failed.qp.peer;
  Verdict verdict = too_long_for(context, failed.qp, *message, peer, *receive);
  if (Verdict invalid =
          verdict ? std::nullopt : local_buffer(context, {peer, receive, std::nullopt, failed.noticed_at_peer()})) {
    verdict = std::move(invalid);
    verdict->reason = fmt::format("at the peer, for {}, {}", work_text(*receive), verdict->reason);
    verdict->evidence.push_back(fmt::format("that receive was posted on {} {}", qp_text(peer, failed.qp),
                                            context.when_and_where(*peer.process, receive->posted)));
    verdict->culprits = Processes{peer.process};
  }
  const auto shared = peer.receive_queue().pending.items();
  if (verdict && peer.srq != 0 && !(peer.failure && peer.failure->work) && !shared.empty() &&
      (shared.back().request.length != receive->request.length || !peer.process->knows(kTraffic)))
    verdict->likely = true;
  return verdict;
}

}  // namespace rdmatrace::rules
