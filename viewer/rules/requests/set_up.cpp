// Mistakes at either end that a provider accepted earlier, and that show only when a request fails.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {

Finding of_other_pd(Rule rule, const std::string& object, ObjectId pd, const std::string& queue, ObjectId wanted) {
  return violation(rule, "the PD of " + object, object_name(pd), object_name(wanted),
                   fmt::format("{} is in that PD, and cannot use what belongs to another PD", queue),
                   "make it in " + object_name(wanted));
}

Verdict bad_set_up(const Context& context, const FailedRequest& failed) {
  for (const auto& [qp, noticed] : failed.ends()) {
    const Process& process = *qp->process;
    const std::string name = qp_text(*qp, failed.qp);
    Verdict verdict;
    // The kernel knows a CQ by a number within its context. Where the QP's context has that number too, it takes that
    // CQ.
    for (const model::Cq* cq : {find_in(process.cqs, qp->recv_cq), find_in(process.cqs, qp->send_cq)}) {
      if (cq != nullptr && cq->context != 0 && qp->context != 0 && cq->context != qp->context)
        verdict =
            violation(Rule::ObjectMismatch, "the context of " + object_name(cq->id), context_text(process, cq->context),
                      context_text(process, qp->context), "that is the context of " + name);
    }
    const std::optional<Moment> set = verdict ? qp->life.made : qp->connected;
    if (!verdict && qp->path_mtu && mtu_bytes(*qp->path_mtu) == 0)
      verdict = violation(Rule::AttributeRange, "path_mtu of " + name, *qp->path_mtu, "from 1 to 5",
                          "it is an enum ibv_mtu, not a number of bytes", "use a constant such as IBV_MTU_1024");
    if (!verdict || !set || qp->is_opaque || qp->is_hidden) continue;
    verdict->evidence = {"the provider accepted that " + context.when_and_where(process, *set)};
    verdict->culprits = Processes{&process};
    return verdict;
  }
  return std::nullopt;
}

/// Some devices never check these, so they explain a failed send and not a lost one.
Verdict bad_address_handle(const Context& /*context*/, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (failed.work == nullptr || !qp.failure || failed.work->request.ah == 0) return std::nullopt;
  const ObjectId ah = failed.work->request.ah;
  if (ah == format::object_id(ObjectKind::Ah, 0) && qp.process->knows(kObjects)) {
    return Finding{.rule = Rule::UsedAfterDestroy,
                   .reason = "its address handle is none that was alive",
                   .cause = "wr.ud.ah points to a handle that was destroyed, or that the process never made",
                   .fix = "keep an address handle until the last send that uses it has completed",
                   .likely = qp.process->info().forked};
  }
  const auto flow = std::ranges::find(qp.flows, ah, [](const model::Flow& each) { return each.last.request.ah; });
  if (flow == qp.flows.end() || qp.process->same_domain(flow->ah_pd, qp.pd) != false) return std::nullopt;
  return of_other_pd(Rule::ObjectMismatch, "its address handle " + object_name(ah), flow->ah_pd, qp_text(qp), qp.pd);
}

/// A bad request puts its QP in the error state, and the QP then answers nobody, whether or not its program polls.
Verdict peer_broke_its_qp(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.qp.peer;
  if (peer == nullptr || peer->failure || peer->is_opaque) return std::nullopt;
  for (const Work& work : peer->sends.pending.items()) {
    if (work.posted.time <= peer->sends.last_success || work.posted.time > failed.noticed_at_peer()) continue;
    Verdict verdict = certain_fault(context, kOutstanding, {*peer, &work, std::nullopt, work.posted.time});
    if (!verdict) continue;
    verdict->reason = fmt::format("{} had gone to the error state with {}, for which {}", qp_text(*peer, failed.qp),
                                  work_text(work), verdict->reason);
    verdict->evidence.push_back(fmt::format("that request was posted {}, and its process never polled its failure",
                                            context.when_and_where(*peer->process, work.posted)));
    verdict->likely = verdict->rule == Rule::RequestInvalid;  // Some providers let a malformed request pass.
    return verdict;
  }
  return std::nullopt;
}

}  // namespace rdmatrace::rules
