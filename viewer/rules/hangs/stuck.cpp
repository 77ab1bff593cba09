// Hangs that one process shows by itself: a call that does not return, or a send that does not complete.
#include <rdma/rdma_cma.h>

#include <algorithm>

#include "tracer/api/constants.hpp"
#include "viewer/rules/hangs/waiting.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using How = read::Ending::How;
using model::Cq;

Verdict unacked_event(const Context& context, const Process& process, const Call& call) {
  const uint64_t completion_events = call.args["unacked_cq_events"].number();
  const uint64_t count = completion_events != 0 ? completion_events : call.args["unacked_events"].number();
  if (count == 0) return std::nullopt;
  const model::CmId* id = find_in(process.ids, call.object);
  // A synchronous id holds its last event, and acknowledges that itself.
  const bool is_inside = std::any_of(process.unfinished.begin(), process.unfinished.end(), [&](const Call& other) {
    return other.tid == call.tid && other.depth > call.depth;
  });
  if (is_inside) return std::nullopt;
  const char* ack = completion_events != 0 ? "ibv_ack_cq_events"
                    : id != nullptr        ? "rdma_ack_cm_event"
                                           : "ibv_ack_async_event";
  const char* get = completion_events != 0 ? "ibv_get_cq_event"
                    : id != nullptr        ? "rdma_get_cm_event"
                                           : "ibv_get_async_event";
  Finding finding{
      .rule = Rule::UnackedEvent,
      .reason = fmt::format("it waits for {} to be acknowledged", count_text(count, "event")),
      .cause = fmt::format("{} of {} came from {}, and {} never acknowledged with {}", count_text(count, "event"),
                           object_name(call.object), get, count == 1 ? "was" : "were", ack),
      .fix = fmt::format("call {} for every event, before destroying {}", ack, object_name(call.object))};
  if (id != nullptr && id->last_event)
    finding.evidence.push_back("its last event was " + describe::constant_name(api::kCmEventType, *id->last_event));
  for (const model::AsyncEvent& event : process.async_events) {
    if (completion_events == 0 && event.element == call.object)
      finding.evidence.push_back(fmt::format("{} was got {}", describe::constant_name(api::kEventType, event.type),
                                             context.when_and_where(process, event.got)));
  }
  return finding;
}

/// An id that has asked for a connection, and had no answer.
const model::CmId* unanswered_id(const Process& process, const Call& call) {
  if (call.is(CallId::rdma_connect)) return find_in(process.ids, call.object);
  if (!call.is(CallId::rdma_get_cm_event)) return nullptr;
  for (const auto& [number, id] : process.ids) {
    if (!id.life.ended && id.last_event == RDMA_CM_EVENT_ROUTE_RESOLVED && id.is_connecting) return &id;
  }
  return nullptr;
}

Verdict explain_stuck(const Context& context, const Process& process, const Call& call, std::optional<Time> lasted) {
  if (lasted && *lasted < stuck_after(process)) return std::nullopt;
  if (Verdict verdict = call.type->has(format::kDestroys) ? unacked_event(context, process, call) : std::nullopt)
    return verdict;
  if (call.depth != 0 || process.ending().how == How::Exit) return std::nullopt;
  if (const model::CmId* id = unanswered_id(process, call)) {
    return Finding{.rule = Rule::Hang,
                   .reason = fmt::format("the connection request to {} has had no answer",
                                         describe::socket_address_text(id->destination)),
                   .cause = "the peer has neither accepted nor rejected it, and the retries have not run out",
                   .fix = "check that the peer's host is up, and that its server reads its CM events and answers them",
                   .likely = true};
  }
  // Waiting for an event or a client is what those calls are for, and pinning much memory is slow.
  const bool may_wait = call.type->has(format::kWaitsForPeer);
  if (may_wait || !lasted || *lasted < (call.type->call_class == format::CallClass::Memory ? kSlowestRegistration : kSlowestControlCall))
    return std::nullopt;
  return Finding{
      .rule = Rule::Hang,
      .reason = "the trace does not show why",
      .cause = "the call has not returned",
      .evidence = {call_text(call)},
      .fix = "look at the thread's kernel stack in /proc/PID/task/TID/stack, and in the kernel's log (dmesg)",
      .likely = true};
}

/// Until when the program looked for a completion of `qp` and found none.
Time looked_until(const Qp& qp, const std::optional<Wait>& wait, const Cq& cq) {
  Time looked = cq.last_empty_poll.time;
  if (wait && wait->blocks && wait->is_long && std::count(wait->cqs.begin(), wait->cqs.end(), &cq) != 0) {
    looked = std::max(wait->at.time, qp.process->last_progress) + wait->lasted.value_or(stuck_after(*qp.process));
  }
  for (const std::optional<Moment>& closed : {qp.drained, qp.life.ended})
    looked = closed ? std::min(looked, closed->time) : looked;
  return looked;
}

/// `work` has completed, or would have, and nothing will tell the program.
Verdict missed_poll(const Context& context, const Process& process, const Cq& cq, const Work& work, bool has_arrived) {
  const Time known_from = process.traffic_whole_from;
  if (work.posted.time <= known_from && cq.last_event <= known_from && cq.last_notify.time <= known_from &&
      known_from != 0)
    return std::nullopt;
  const std::string name = object_name(cq.id);
  if (cq.last_notify.time <= cq.last_event) {
    if (known_from != 0 && cq.last_event <= known_from) return std::nullopt;
    return Finding{
        .rule = Rule::MissedPoll,
        .reason = name + " is not armed",
        .cause = cq.last_event != 0
                     ? fmt::format("ibv_req_notify_cq gives one event, and was not called again after the one at {}",
                                   context.when(cq.last_event))
                     : "ibv_req_notify_cq was never called on it",
        .fix = "after each event call ibv_req_notify_cq, then poll until the CQ is empty, and only then wait"};
  }
  if (cq.solicited_only && !work.is_receive) {
    return Finding{.rule = Rule::MissedPoll,
                   .reason = name + " is armed only for solicited messages",
                   .cause = "ibv_req_notify_cq was given solicited_only, and a send's completion is never solicited",
                   .fix = "arm it with solicited_only 0"};
  }
  const bool polled_after_arming = std::max(cq.last_empty_poll.time, cq.last_completion) > cq.last_notify.time &&
                                   cq.last_empty_poll.time >= cq.last_completion;
  if (polled_after_arming || (!has_arrived && work.posted.time > cq.last_notify.time)) return std::nullopt;
  return Finding{.rule = Rule::MissedPoll,
                 .reason = fmt::format("its completion reached {} before the CQ was armed", name),
                 .cause = fmt::format(
                     "ibv_req_notify_cq, {}, reports only later completions, and the CQ was not polled empty after it",
                     context.when_and_where(process, cq.last_notify)),
                 .fix = "after ibv_req_notify_cq, poll until the CQ is empty, and only then wait",
                 .likely = !has_arrived};
}

Finding unanswered(const Context& context, const Qp& qp) {
  Finding finding{.rule = Rule::Hang,
                  .reason = "the peer has not answered",
                  .cause = fmt::format("{} outstanding, and none is acknowledged",
                                       count_text(qp.counts.signalled - qp.counts.sends_done, "signalled request") +
                                           (qp.counts.signalled - qp.counts.sends_done == 1 ? " is" : " are")),
                  .fix = "check that the peer's QP exists, is in RTR and has receives posted"};
  if (qp.timeout == 0) finding.evidence.emplace_back("timeout is 0, so the QP waits for an acknowledgement for ever");
  if (qp.rnr_retry >= 7)
    finding.evidence.emplace_back("rnr_retry is 7, so it tries for ever while the peer has no receive");
  if (qp.dest_qp_num)
    finding.evidence.push_back(qp.peer != nullptr ? last_action_text(context, *qp.peer->process)
                                                  : untraced_peer_text(context, qp));
  return finding;
}

Verdict explain_send(const Context& context, const Qp& qp, const Work& work, Time looked, const Cq& cq, bool blocks) {
  if (qp.state < IBV_QPS_RTS && !qp.is_opaque && qp.cm_id == 0) {
    return Finding{.rule = Rule::PostWrongState,
                   .reason = fmt::format("the QP is in {}", state_text(qp.state)),
                   .cause = "the provider took the request, but a QP sends nothing before RTS",
                   .fix = "move the QP to RTS before posting sends",
                   .blames_qp = &qp};
  }
  // An unsignalled request before it may be the one that is stuck.
  for (const Work& earlier : qp.sends.pending.items()) {
    if (Verdict verdict = no_receive_posted(context, {qp, &earlier, std::nullopt, looked})) return verdict;
    if (&earlier == &work) break;
  }
  const FailedRequest failed = {qp, &work, std::nullopt, looked};
  Verdict silence = explain_request(context, kUnanswered, failed);
  if (silence && !silence->likely) return silence;
  if (Verdict verdict = blocks ? missed_poll(context, *qp.process, cq, work, false) : std::nullopt) return verdict;
  if (Verdict verdict = cq_overrun(context, failed)) return verdict;
  return silence;
}

void add_wait(const Process& process, const Qp& qp, const Work& work, Finding finding, Findings& findings) {
  finding.process = &process;
  finding.qp = &qp;
  finding.at = work.posted;
  finding.noticed = std::max(work.posted.time, process.last_progress);
  finding.is_wait = true;
  findings.push_back(std::move(finding));
}

void find_stuck_send(const Context& context, const Qp& qp, const std::optional<Wait>& wait, Findings& findings) {
  const Process& process = *qp.process;
  const Cq* cq = find_in(process.cqs, qp.send_cq);
  const Work* work = qp.sends.oldest_awaited();
  if (work == nullptr || cq == nullptr || !qp.counts.exact || qp.counts.signalled <= qp.counts.sends_done) return;
  const Time looked = looked_until(qp, wait, *cq);
  const Time waited = looked - std::max(work->posted.time, qp.sends.last_success);
  if (waited < stuck_after(process) || looked < context.job.since()) return;
  const bool blocks = wait && wait->blocks && looked > cq->last_empty_poll.time;
  const bool is_timed = !blocks || wait->lasted;
  const Verdict verdict = explain_send(context, qp, *work, looked, *cq, blocks);
  Finding finding = verdict ? *verdict : unanswered(context, qp);
  // A healthy program that is killed has requests under way too.
  finding.is_cut_short = !is_timed && (!verdict || verdict->likely || verdict->rule == Rule::PeerGone);
  finding.likely = finding.likely || finding.is_cut_short;
  finding.symptom = fmt::format("{} on {} never completed", work_text(*work), qp_text(qp));
  finding.evidence.push_back(
      blocks ? fmt::format("{} {}, {}", process_text(process), wait->text(), context.when_and_where(process, wait->at))
             : fmt::format("{} polled {} in vain for {}, last {}", process_text(process), object_name(cq->id),
                           base::duration_text(waited), context.when_and_where(process, cq->last_empty_poll)));
  add_wait(process, qp, *work, std::move(finding), findings);
}

/// The peer's message has arrived, and the program sleeps on.
void find_missed_receive(const Context& context, const Qp& qp, const Wait& wait, Findings& findings) {
  const Work* receive = oldest_receive(qp);
  const Cq* cq = find_in(qp.process->cqs, qp.recv_cq);
  if (receive == nullptr || cq == nullptr) return;
  const Qp* peer = qp.peer;
  const bool has_arrived = peer != nullptr && peer->counts.exact && peer->counts.messages > qp.counts.receives_done &&
                           peer->counts.sends_done == peer->counts.signalled && peer->counts.signalled != 0 &&
                           !peer->failure &&
                           model::on_clock_of(qp, *peer, peer->sends.last_message_time) < cq->last_notify.time;
  const bool is_unarmed = cq->last_notify.time <= cq->last_event;
  Verdict verdict =
      has_arrived || is_unarmed ? missed_poll(context, *qp.process, *cq, *receive, has_arrived) : std::nullopt;
  if (!verdict) return;
  verdict->is_cut_short = !wait.lasted && !is_unarmed;
  verdict->likely = verdict->likely || verdict->is_cut_short;
  verdict->symptom = fmt::format("the process {}, for {} on {}", wait.text(), work_text(*receive), qp_text(qp));
  if (has_arrived)
    verdict->evidence.push_back(fmt::format("the peer has sent {}, and {} polled",
                                            count_text(peer->counts.messages, "message"), qp.counts.receives_done));
  add_wait(*qp.process, qp, *receive, std::move(*verdict), findings);
  findings.back().at = wait.at;
}

/// The program waits for a completion that it did not ask for.
void find_unsignalled_wait(const Context& context, const Process& process, const Wait& wait, Findings& findings) {
  for (const auto& qp : process.qps) {
    const bool is_awaited =
        std::any_of(wait.cqs.begin(), wait.cqs.end(), [&](const Cq* cq) { return cq->id == qp->send_cq; });
    if (!is_awaited || qp->failure || qp->sends.pending.empty() || qp->sends.last_post.time != process.last_progress ||
        qp->sends.oldest_awaited() != nullptr)
      continue;
    const Work& work = qp->sends.pending.items().back();
    add_wait(process, *qp, work,
             {.rule = Rule::Hang,
              .reason = fmt::format("{} {}, and nothing will complete there", process_text(process), wait.text()),
              .cause = fmt::format("{} on {} is unsignalled, so it gives no completion", work_text(work), qp_text(*qp)),
              .evidence = {"it was last seen waiting " + context.when_and_where(process, wait.at)},
              .fix = "set IBV_SEND_SIGNALED on the request that the program waits for",
              .likely = true,
              .is_cut_short = !wait.lasted},
             findings);
  }
}

void stuck_calls_of(const Context& context, const Process& process, Findings& findings) {
  if (!process.sees_end || process.ending().fault_address) return;
  for (const Call& call : process.unfinished) {
    const std::optional<Time> end = end_of(process);
    std::optional<Time> lasted = end ? std::optional(*end - call.at.time) : std::nullopt;
    if (!lasted && process.last_seen - call.at.time > stuck_after(process)) lasted = process.last_seen - call.at.time;
    Verdict finding = explain_stuck(context, process, call, lasted);
    if (!finding) continue;
    const auto outermost = std::find_if(process.unfinished.begin(), process.unfinished.end(),
                                        [&](const Call& other) { return other.tid == call.tid; });
    finding->symptom =
        fmt::format("stuck in {}{}{}", call.name(), &*outermost != &call ? ", beneath " + outermost->name() : "",
                    lasted ? " for " + base::duration_text(*lasted) : "");
    finding->process = &process;
    finding->at = outermost->at;
    finding->noticed = std::max(call.at.time, process.last_progress);
    findings.push_back(std::move(*finding));
  }
}

void stuck_requests_of(const Context& context, const Process& process, Findings& findings) {
  if (!process.sees_end || process.ending().fault_address || !process.sees_traffic) return;

  const size_t before = findings.size();
  const std::optional<Wait> wait = wait_of(process);
  for (const auto& qp : process.qps) {
    if (!qp->failure || qp->drained) find_stuck_send(context, *qp, wait, findings);
  }
  if (!wait || !wait->is_long || findings.size() != before) return;
  const std::vector<const Qp*> listeners = listening_qps(process, *wait);
  for (const Qp* qp : listeners) {
    if (wait->blocks && findings.size() == before) find_missed_receive(context, *qp, *wait, findings);
  }
  if (listeners.empty()) find_unsignalled_wait(context, process, *wait, findings);
}

}  // namespace

void find_stuck_calls(const Context& context, Findings& findings) {
  for (const Process& process : context.job.processes()) stuck_calls_of(context, process, findings);
}

void find_stuck_requests(const Context& context, Findings& findings) {
  for (const Process& process : context.job.processes()) stuck_requests_of(context, process, findings);
}

}  // namespace rdmatrace::rules
