// Async events that report a failure.
#include <algorithm>

#include "tracer/api/constants.hpp"
#include "tracer/api/events.hpp"
#include "viewer/rules/request_rules.hpp"
#include "viewer/rules/rules.hpp"

namespace rdmatrace::rules {
namespace {

using model::AsyncEvent;
using model::Cq;

Finding overrun(const Context& context, const Process& process, const Cq& cq, uint64_t awaited) {
  Finding finding{
      .rule = "cq-overrun",
      .message = object_name(cq.id) + " overflowed",
      .cause = fmt::format("more completions arrived than its cqe of {} can hold", cq.cqe),
      .fix = "make cqe at least the sum of the depths of the queues that use the CQ, and poll it as requests complete"};
  if (awaited > cq.cqe)
    finding.cause =
        fmt::format("{} were outstanding at once, and its cqe is {}", count_text(awaited, "signalled request"), cq.cqe);
  const bool was_polled = cq.last_completion != 0 || cq.empty_polls != 0;
  if (!was_polled && process.traffic_whole_from == 0 && process.sees_traffic)
    finding.evidence.emplace_back("it was never polled");
  finding.evidence.push_back("it was made " + context.when_and_where(process, cq.life.made));
  finding.identity = identity_of(&cq);
  return finding;
}

const AsyncEvent* overflow_event(const Process& process, ObjectId cq) {
  const auto& events = process.async_events;
  const auto found = std::find_if(events.begin(), events.end(), [&](const AsyncEvent& event) {
    return event.type == IBV_EVENT_CQ_ERR && event.element == cq;
  });
  return found != events.end() ? &*found : nullptr;
}

Verdict explain_event(const Context& context, const Process& process, const AsyncEvent& event) {
  const std::string name = describe::constant_name(api::kEventType, event.type);
  if (const Cq* cq = event.type == IBV_EVENT_CQ_ERR ? find_in(process.cqs, event.element) : nullptr) {
    Finding finding = overrun(context, process, *cq, event.awaited);
    finding.message = name + ": " + finding.message;
    finding.likely = event.awaited <= cq->cqe;
    return finding;
  }
  if (event.type == IBV_EVENT_PORT_ERR) {
    // Whether that did harm shows in the completions.
    Finding finding = port_went_down(context, process, event.context, event.port, event.got.time);
    finding.severity = process.last_progress > event.got.time ? Severity::Note : Severity::Warning;
    return finding;
  }
  const glossary::Term* term = glossary::find(glossary::Topic::AsyncEvent, event.type);
  if (!api::is_bad_async_event(event.type) || term == nullptr) return std::nullopt;
  Finding finding{
      .rule = "unexplained",
      .message = fmt::format("{} came for {}", name, object_name(event.element != 0 ? event.element : event.context)),
      .cause = std::string(term->meaning),
      .fix = std::string(term->advice)};
  if (const Qp* qp = process.qp(event.element)) {
    // A responder learns of a bad request this way, and the requester by its completion.
    finding.qp = qp;
    finding.blames_qp = qp->peer != nullptr && qp->peer->failure && event.type != IBV_EVENT_QP_FATAL ? qp->peer : qp;
    if (qp->peer == nullptr && qp->dest_qp_num) finding.evidence.push_back(untraced_peer_text(context, *qp));
  }
  return finding;
}

}  // namespace

Verdict cq_overrun(const Context& context, const Troubled& troubled) {
  const Process& process = *troubled.qp.process;
  for (const ObjectId id : {troubled.qp.send_cq, troubled.qp.recv_cq}) {
    const Cq* cq = find_in(process.cqs, id);
    if (const AsyncEvent* event = cq != nullptr ? overflow_event(process, id) : nullptr)
      return overrun(context, process, *cq, event->awaited);
  }
  const Cq* cq = find_in(process.cqs, troubled.qp.send_cq);
  if (cq == nullptr || cq->cqe == 0 || cq->most_awaited <= cq->cqe) return std::nullopt;
  Finding finding = overrun(context, process, *cq, cq->most_awaited);
  finding.likely = true;
  return finding;
}

void find_bad_events(const Context& context, const Process& process, Findings& findings) {
  for (const AsyncEvent& event : process.async_events) {
    Verdict finding = event.got.time >= context.job.since() ? explain_event(context, process, event) : std::nullopt;
    if (!finding) continue;
    finding->process = &process;
    finding->at = event.got;
    finding->noticed = event.got.time;
    finding->sightings.push_back({glossary::Topic::AsyncEvent, event.type,
                                  "ibv_get_async_event gave it " + context.when_and_where(process, event.got), true});
    findings.push_back(std::move(*finding));
  }
}

}  // namespace rdmatrace::rules
