// Requests that do not complete, in the queues that a program drives itself.
#include "viewer/model/rings.hpp"
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {

void find_stuck_in_rings(const Context& context, const Process& process, Findings& findings) {
  if (process.knows(kAllQueues) || !process.knows(kFinalState) || process.fate() == Fate::Finished) return;
  const model::Rings rings = model::rings_of(*process.trace, true);
  const Time waited = rings.taken - rings.still_since;
  // A peer that computes takes no messages, and a healthy sender waits for as long as that lasts.
  if (waited < context.hang_limit() || rings.taken < context.job.since()) return;
  for (const model::RingFlow& flow : rings.flows) {
    const Qp* qp = process.qp(flow.qp);
    if (qp == nullptr || qp->failure || qp->closed() || qp->life.made.time > rings.taken || flow.requests.empty())
      continue;
    const Qp* peer = model::peer_of(context.job, *qp, flow, rings.taken);
    const model::Path path = flow.remote_qpn != 0 ? flow.path : qp->path.value_or(model::Path{});
    const std::string name =
        peer != nullptr
            ? process_text(*peer->process)
            : fmt::format("QP {} at {}", hex_text(qp->dest_qp_num.value_or(flow.remote_qpn)), path_text(path));
    Work oldest;
    oldest.is_from_ring = true;
    oldest.request.opcode = flow.requests.front().opcode;
    Finding finding{
        .rule = Rule::Hang,
        .reason = fmt::format("its peer, {}, has not taken it", name),
        .cause = fmt::format("{} had waited in the send queue for at least {}, in which no queue of the process moved",
                             count_text(flow.unanswered, "request"), duration_text(waited)),
        .fix = fmt::format("look at what {} is doing: one that does not call its library runs out of receives; "
                           "if it only computes for that long, raise --hang-after",
                           peer != nullptr ? name : "the peer"),
        .evidence = {"the send queue was read from outside, last at " + context.when(rings.taken)},
        .likely = true,
        .symptom = fmt::format("{} on {} never completed",
                               flow.requests.front().opcode >= 0 ? work_text(oldest) : "a request", qp_text(*qp)),
        .qp = qp};
    // Whoever ended the job may have cancelled a healthy one.
    if (process.fate() != Fate::GaveUp) finding.severity = Severity::Warning;
    if (qp->timeout == 0) finding.evidence.emplace_back("timeout is 0, so a lost path gives no error either");
    if (peer != nullptr && peer->process != &process) finding.follows_process = peer->process;
    add_wait(findings, process, {rings.still_since, 0}, std::move(finding));
  }
}

}  // namespace rdmatrace::rules
