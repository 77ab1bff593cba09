// A send that never arrives, though its retries have not run out, or never do.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

/// By its counters, since the records of its receives may be long gone.
bool has_unused_receive(const Qp& qp) {
  const model::Srq* srq = find_in(qp.process->srqs, qp.srq);
  if (srq == nullptr) return qp.srq == 0 && qp.counts.receives > qp.counts.receives_done;
  uint64_t taken = 0;
  for (const auto& other : qp.process->qps) taken += other->srq == qp.srq ? other->counts.receives_done : 0;
  return srq->counts.receives > taken;
}

}  // namespace

const Work* lost_message(const Qp& qp) {
  const Qp* peer = qp.peer;
  if (peer == nullptr || qp.type != IBV_QPT_RC || peer->peer != &qp || !qp.counts.exact || !peer->counts.exact ||
      qp.counts.messages <= peer->counts.receives_done || qp.failure || peer->failure || qp.is_opaque ||
      peer->is_opaque || !peer->process->knows(kFinalState) || !qp.process->knows(kFinalState))
    return nullptr;
  const auto sends = qp.sends.pending.items();
  const auto work = std::ranges::find_if(
      sends, [&](const Work& each) { return format::is_message(each.request.opcode) && !was_received(qp, each); });
  const model::Cq* cq = find_in(peer->process->cqs, peer->recv_cq);
  if (work == sends.end() || cq == nullptr || cq->lacks_qp_num || !has_unused_receive(*peer)) return nullptr;
  // A live peer's trace may have been read long after the sender's, so both must have seen the time pass.
  Time looked = std::min(cq->last_empty_poll.time, peer->closed().value_or(cq->last_empty_poll).time);
  looked = std::min({model::on_clock_of(qp, *peer, looked), qp.process->known_until().value_or(qp.process->last_seen),
                     qp.open_until()});
  const Time since = std::max(work->posted.time, model::on_clock_of(qp, *peer, peer->receives.last_success));
  return looked - since >= kStuckAfter ? &*work : nullptr;
}

// Libraries signal few of their sends, so the sender itself may have no completion to wait for.
void find_lost_messages(const Context& context, Findings& findings) {
  for (const Process& process : context.job.processes()) {
    for (const auto& qp : process.qps) {
      const Work* work = lost_message(*qp);
      if (work == nullptr) continue;
      Verdict verdict =
          explain_request(context, kUnanswered, {*qp, work, std::nullopt, work->posted.time + kStuckAfter});
      if (!verdict || verdict->links.empty()) continue;
      verdict->symptom = fmt::format("{} on {} never arrived", work_text(*work), qp_text(*qp));
      verdict->qp = qp.get();
      verdict->affected.push_back(qp->peer->process);
      verdict->noticed = process.last_progress;
      add(findings, process, work->posted, std::move(*verdict));
    }
  }
}

}  // namespace rdmatrace::rules
