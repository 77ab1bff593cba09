// Requests that a provider refused at once.
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Refusal;

const Refusal* refusal_of(const FailedCall& failed) {
  return failed.failure.refusal ? &*failed.failure.refusal : nullptr;
}

bool posts_receives(const FailedCall& failed) {
  return !failed.call.is(CallId::ibv_post_send) && !failed.call.is(CallId::ibv_wr_complete);
}

std::string refused_text(const Refusal& refusal) { return refusal.work ? work_text(*refusal.work) : "the request"; }

std::optional<uint64_t> capacity_of(const FailedCall& failed) {
  if (const model::Srq* srq = find_in(failed.process.srqs, failed.call.object)) return srq->max_wr;
  const Qp* qp = failed.failure.qp;
  if (qp == nullptr || !qp->cap) return std::nullopt;
  return posts_receives(failed) ? qp->cap->max_recv_wr : qp->cap->max_send_wr;
}

/// Why the send queue does not drain.
void add_reason(const Context& context, const FailedCall& failed, const Refusal& refusal, Finding& finding) {
  const Qp& qp = *failed.failure.qp;
  if (refusal.oldest)
    finding.evidence.push_back(fmt::format("the oldest is {}, posted {}", work_text(*refusal.oldest),
                                           context.when_and_where(failed.process, refusal.oldest->posted)));
  if (refusal.signalled_outstanding == 0) {
    finding.evidence.emplace_back("all of them are unsignalled, so no completion will ever free their slots");
    finding.fix = "set IBV_SEND_SIGNALED on at least one request per queue's worth, and poll its completion";
  }
  const Work* oldest = refusal.oldest ? &*refusal.oldest : nullptr;
  if (const Verdict stalled =
          oldest != nullptr ? no_receive_posted(context, {qp, oldest, std::nullopt, failed.call.end}) : std::nullopt) {
    finding.evidence.push_back("they cannot complete: " + stalled->reason);
  }
}

}  // namespace

Verdict post_wrong_state(const Context& context, const FailedCall& failed) {
  const Refusal* refusal = refusal_of(failed);
  const Qp* qp = failed.failure.qp;
  if (refusal == nullptr || qp == nullptr || qp->is_opaque) return std::nullopt;
  const bool had_failed = qp->failure && qp->failure->first_time <= failed.call.at.time;
  const int state = had_failed ? IBV_QPS_ERR : failed.failure.qp_state;
  const int needed = posts_receives(failed) ? IBV_QPS_INIT : IBV_QPS_RTS;
  // These errors mean a full queue, except that libmlx5 also gives ENOMEM for a send before RTS.
  const bool seems_full = failed.is_any({ENOMEM, ENOSPC});
  if (seems_full && (posts_receives(failed) || state >= needed)) return std::nullopt;
  const model::Device* device = failed.device();
  // On iWARP the kernel moves a QP through its states.
  if ((state >= needed && state != IBV_QPS_ERR) ||
      (state != IBV_QPS_ERR && device != nullptr && device->transport == IBV_TRANSPORT_IWARP && qp->cm_id != 0))
    return std::nullopt;
  if (state == IBV_QPS_ERR && refusal->work && malformed(*qp, *refusal->work)) return std::nullopt;
  Finding finding{
      .rule = Rule::PostWrongState,
      .reason = fmt::format("{} was in {}", qp_text(*qp), state_text(state)),
      .cause = fmt::format("{} was posted in {}, and needs {}", refused_text(*refusal), state_text(state),
                           posts_receives(failed) ? "INIT, RTR or RTS" : "RTS"),
      .fix = fmt::format("move the QP to {} first, and check the result of each ibv_modify_qp", state_text(needed)),
      .blames_qp = qp};
  if (seems_full)
    finding.evidence.push_back(
        fmt::format("{} is how this provider refuses a send before RTS, and says nothing of memory",
                    printed_error_text(failed.error)));
  if (state == IBV_QPS_ERR) finding.fix = "stop posting once a QP has failed or is being drained";
  if (!had_failed && qp->state == state)
    finding.evidence.push_back("it had been in that state since " +
                               context.time_and_place(failed.process, qp->state_set));
  return finding;
}

Verdict request_invalid(const Context& /*context*/, const FailedCall& failed) {
  const Refusal* refusal = refusal_of(failed);
  if (refusal == nullptr) return std::nullopt;
  const model::Srq* srq = find_in(failed.process.srqs, failed.call.object);
  for (const Work& work : refusal->batch) {
    if (Verdict verdict = failed.failure.qp != nullptr ? malformed(*failed.failure.qp, work) : std::nullopt) {
      if (failed.error == ENOSPC || failed.error == ENOMEM)
        verdict->evidence.push_back(
            fmt::format("{} here has nothing to do with memory or disks", printed_error_text(failed.error)));
      return verdict;
    }
    if (srq != nullptr && srq->max_sge && static_cast<uint64_t>(work.request.num_sge) > *srq->max_sge) {
      return Finding{.rule = Rule::RequestInvalid,
                     .reason = work_text(work) + " has too many SGEs",
                     .cause = fmt::format("num_sge is {}, and max_sge of {} is {}", work.request.num_sge,
                                          object_name(srq->id), *srq->max_sge),
                     .fix = "make the SRQ with a larger max_sge, or use fewer SGEs"};
    }
  }
  const Qp* qp = failed.failure.qp;
  if (qp == nullptr || qp->srq == 0 || !posts_receives(failed)) return std::nullopt;
  return Finding{.rule = Rule::RequestInvalid,
                 .reason = fmt::format("{} has no receive queue of its own", qp_text(*qp)),
                 .cause = fmt::format("it was made with {}, and {} was posted to the QP", object_name(qp->srq),
                                      refused_text(*refusal)),
                 .fix = "post receives with ibv_post_srq_recv"};
}

Verdict queue_full(const Context& context, const FailedCall& failed) {
  const Refusal* refusal = refusal_of(failed);
  const bool is_silent = failed.failure.call.result == 0 || failed.failure.call.result == -1;
  if (refusal == nullptr || failed.syscall != nullptr || !(failed.is_any({ENOMEM, ENOSPC, EAGAIN}) || is_silent))
    return std::nullopt;
  const bool receives = posts_receives(failed);
  const std::optional<uint64_t> capacity = capacity_of(failed);
  const uint64_t outstanding = refusal->outstanding.value_or(refusal->signalled_outstanding);
  const bool is_proved = capacity && outstanding + std::max<size_t>(refusal->batch.size(), 1) > *capacity;
  // Some requests take several slots, so a queue can be full early, but not when it is half empty.
  if (!is_proved && (is_silent || (capacity && refusal->outstanding && outstanding < *capacity / 2)))
    return std::nullopt;

  const Qp* qp = failed.failure.qp;
  const std::string_view limit = qp == nullptr ? "max_wr" : receives ? "max_recv_wr" : "max_send_wr";
  Finding finding{
      .rule = receives ? Rule::ReceiveQueueFull : Rule::SendQueueFull,
      .reason = qp != nullptr ? fmt::format("the {} queue of {} is full", receives ? "receive" : "send", qp_text(*qp))
                              : object_name(failed.call.object) + " is full",
      .cause =
          fmt::format("{}{} of {} {} were outstanding when {} was posted", refusal->outstanding ? "" : "at least ",
                      outstanding, limit, capacity ? std::to_string(*capacity) : "(unknown)", refused_text(*refusal)),
      .fix = receives ? fmt::format("post a receive only for each one that has completed, or raise {}", limit)
                      : "poll for completions before posting more, or raise max_send_wr",
      .values = {{"outstanding", outstanding}, {limit, capacity.value_or(0)}},
      .likely = !is_proved};
  if (failed.error != 0)
    finding.evidence.push_back(fmt::format("{} means a full queue here, and says nothing of memory or disks",
                                           printed_error_text(failed.error)));
  if (!receives && qp != nullptr) add_reason(context, failed, *refusal, finding);
  return finding;
}

}  // namespace rdmatrace::rules
