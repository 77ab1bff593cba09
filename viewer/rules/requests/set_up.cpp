// Mistakes at either end that a provider accepted earlier, and that show only when a request fails.
#include <algorithm>

#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

Verdict bad_setting(const Context& context, const Qp& qp, const Qp& seen_from) {
  const Process& process = *qp.process;
  if (qp.is_opaque || qp.is_hidden) return std::nullopt;
  if (qp.path_mtu && mtu_bytes(*qp.path_mtu) == 0 && qp.connected) {
    return Finding{.rule = Rule::AttributeRange,
                   .reason = fmt::format("path_mtu {} of {} is out of range", *qp.path_mtu, qp_text(qp, seen_from)),
                   .cause = "path_mtu must be from 1 to 5: it is an enum ibv_mtu, not a number of bytes",
                   .evidence = {"the provider accepted it " + context.when_and_where(process, *qp.connected)},
                   .fix = "set path_mtu to a constant such as IBV_MTU_1024",
                   .culprits = Processes{&process}};
  }
  // The kernel knows a CQ by a number within its context. Where the QP's context has that number too, it takes that CQ.
  for (const ObjectId id : {qp.send_cq, qp.recv_cq}) {
    const model::Cq* cq = find_in(process.cqs, id);
    if (cq == nullptr || cq->context == 0 || qp.context == 0 || cq->context == qp.context) continue;
    return Finding{
        .rule = Rule::ObjectMismatch,
        .reason = fmt::format("{} and {} belong to different contexts", object_name(id), qp_text(qp, seen_from)),
        .cause = fmt::format("the CQ is of {}, and the QP of {}", context_text(process, cq->context),
                             context_text(process, qp.context)),
        .evidence = {"the provider accepted that " + context.when_and_where(process, qp.life.made)},
        .fix = "make the PD, the queues and the channel of one QP on the same context",
        .culprits = Processes{&process}};
  }
  return std::nullopt;
}

}  // namespace

Verdict bad_set_up(const Context& context, const FailedRequest& failed) {
  if (Verdict verdict = bad_setting(context, failed.qp, failed.qp)) return verdict;
  return failed.qp.peer != nullptr ? bad_setting(context, *failed.qp.peer, failed.qp) : std::nullopt;
}

/// Some devices never check these, so they explain a failed send and not a lost one.
Verdict bad_address_handle(const Context& /*context*/, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (failed.work == nullptr || !qp.failure || failed.work->request.ah == 0) return std::nullopt;
  const ObjectId ah = failed.work->request.ah;
  if (ah == format::object_id(ObjectKind::Ah, 0) && qp.process->is_whole) {
    return Finding{.rule = Rule::UsedAfterDestroy,
                   .reason = "its address handle is none that was alive",
                   .cause = "wr.ud.ah points to a handle that was destroyed, or that the process never made",
                   .fix = "keep an address handle until the last send that uses it has completed",
                   .likely = qp.process->trace->process().forked};
  }
  const auto flow = std::ranges::find(qp.flows, ah, [](const model::Flow& each) { return each.last.request.ah; });
  if (flow == qp.flows.end() || qp.process->same_domain(flow->ah_pd, qp.pd) != false) return std::nullopt;
  return Finding{
      .rule = Rule::ObjectMismatch,
      .reason = fmt::format("its address handle, {}, belongs to another PD", object_name(ah)),
      .cause = fmt::format("it is in {}, and {} in {}", object_name(flow->ah_pd), qp_text(qp), object_name(qp.pd)),
      .fix = "make the address handle in the QP's PD"};
}

/// A bad request puts its QP in the error state, and the QP then answers nobody, whether or not its program polls.
Verdict peer_broke_its_qp(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.qp.peer;
  if (peer == nullptr || peer->failure || peer->is_opaque) return std::nullopt;
  for (const Work& work : peer->sends.pending.items()) {
    const bool may_have_failed =
        work.posted.time > peer->sends.last_success && work.posted.time <= failed.noticed_at_peer();
    const FailedRequest theirs = {*peer, &work, std::nullopt, work.posted.time};
    Verdict verdict = may_have_failed
                          ? first_verdict(std::array{local_buffer, memory_window, remote_buffer}, context, theirs)
                          : std::nullopt;
    if (!verdict || verdict->likely) continue;
    verdict->reason = fmt::format("the peer, {}, had broken its QP with {}: {}", qp_text(*peer, failed.qp),
                                  work_text(work), verdict->reason);
    verdict->evidence.push_back(fmt::format("the peer posted it {}, and never polled its failure",
                                            context.when_and_where(*peer->process, work.posted)));
    if (!verdict->culprits) verdict->culprits = Processes{peer->process};
    return verdict;
  }
  return std::nullopt;
}

}  // namespace rdmatrace::rules
