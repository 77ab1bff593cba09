// Async events that report a failure.
#include "tracer/api/events.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::AsyncEvent;
using model::Cq;

Verdict explain_event(const Context& context, const Process& process, const AsyncEvent& event) {
  const std::string name = describe::constant_name(api::kEventType, event.type);
  if (const Cq* cq = event.type == IBV_EVENT_CQ_ERR ? find_in(process.cqs, event.element) : nullptr) {
    Finding finding = cq_overflowed(context, process, *cq);
    finding.symptom = name;
    finding.likely = cq->most_awaited == 0;
    return finding;
  }
  if (event.type == IBV_EVENT_DEVICE_FATAL) return device_broke(context, process, event.context, name, event.got.time);
  if (event.type == IBV_EVENT_PORT_ERR) {
    // Whether that did harm shows in the completions.
    Finding finding = port_went_down(context, process, event.context, event.port, event.got.time);
    finding.severity = process.last_progress > event.got.time ? Severity::Note : Severity::Warning;
    return finding;
  }
  const glossary::Term* term = glossary::find(glossary::Topic::AsyncEvent, event.type);
  if (!api::is_bad_async_event(event.type) || term == nullptr) return std::nullopt;
  Finding finding{
      .rule = Rule::Unexplained,
      .cause = std::string(term->meaning),
      .fix = std::string(term->advice),
      .symptom = fmt::format("{} came for {}", name, object_name(event.element != 0 ? event.element : event.context))};
  if (const Qp* qp = process.qp(event.element)) {
    while (qp->life.made.time > event.got.time && qp->earlier_life() != nullptr) qp = qp->earlier_life();
    // A responder learns of a bad request this way, and the requester by its completion.
    finding.qp = qp;
    finding.follows_object =
        qp->peer != nullptr && qp->peer->failure && event.type != IBV_EVENT_QP_FATAL ? qp->peer : qp;
    if (qp->peer == nullptr && qp->dest_qp_num) finding.evidence.push_back(untraced_peer_text(context, *qp));
  }
  return finding;
}

}  // namespace

void find_bad_events(const Context& context, const Process& process, Findings& findings) {
  for (const AsyncEvent& event : process.async_events) {
    Verdict finding = event.got.time >= context.job.since() ? explain_event(context, process, event) : std::nullopt;
    if (!finding) continue;
    finding->seen_values.push_back({glossary::Topic::AsyncEvent, event.type,
                                    "ibv_get_async_event gave it " + context.when_and_where(process, event.got), true});
    add(findings, process, event.got, std::move(*finding));
  }
}

}  // namespace rdmatrace::rules
