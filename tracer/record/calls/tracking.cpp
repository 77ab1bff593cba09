#include "tracer/record/calls/tracking.hpp"

#include <algorithm>

#include "tracer/api/events.hpp"
#include "tracer/api/verbs_structs.hpp"
#include "tracer/record/calls/own_queues.hpp"
#include "tracer/record/calls/sends.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {
namespace {

using api::CallId;

template <class T>
T* word_as(const CallFrame& frame, size_t word) {
  return reinterpret_cast<T*>(frame.words[word]);
}

/// For an argument that the library has not yet looked at.
template <class T>
const T* if_readable(const CallFrame& frame, size_t word) {
  const T* pointer = word_as<const T>(frame, word);
  return is_readable(pointer, sizeof(T)) ? pointer : nullptr;
}

const api::Field* first_handle(const api::Call& call, uint8_t flags) {
  const auto found = std::find_if(call.fields.begin(), call.fields.end(), [&](const api::Field& field) {
    return field.kind == format::Kind::Handle && field.flags == flags;
  });
  return found != call.fields.end() ? &*found : nullptr;
}

/// The object whose destruction waits for this event's acknowledgement.
Object* owner_of(const Thread& thread, const ibv_async_event& event) {
  const ObjectKind kind = api::element_of(event.event_type);
  return kind != ObjectKind::None ? find_object(thread, kind, event.element.qp) : nullptr;
}

Object* owner_of(const Thread& thread, const rdma_cm_event& event) {
  return find_object(thread, ObjectKind::CmId,
                     event.event == RDMA_CM_EVENT_CONNECT_REQUEST ? event.listen_id : event.id);
}

template <class Event>
void add_unacked(const Thread& thread, const Event* event, int64_t change) {
  if (Object* object = event != nullptr ? owner_of(thread, *event) : nullptr)
    add_shared(object->unacked_events, change);
}

void watch_next_empty_poll(Queue& cq) {
  store_relaxed(cq.record_next_empty, true);
  store_relaxed(cq.polls_until_stamp, 0);
}

void copy_totals(const format::QueueSlot& from, format::QueueSlot& to) {
  to.object = load_relaxed(from.object);
  to.last_empty_ticks = load_relaxed(from.last_empty_ticks);
  for (size_t lane = 0; lane < from.lanes.size(); ++lane) {
    for (size_t i = 0; i < from.lanes[lane].own.size(); ++i)
      to.lanes[lane].own[i] = load_relaxed(from.lanes[lane].own[i]) + load_relaxed(from.lanes[lane].shared[i]);
  }
}

void set_limits(Queue& queue, uint32_t max_wr, uint32_t max_send_sge, uint32_t max_recv_sge) {
  queue.max_wr = max_wr;
  store_relaxed(queue.slot->depth, max_wr);
  queue.max_sge[format::kSends] = std::clamp(max_send_sge, 1U, kMaxSges);
  queue.max_sge[format::kReceives] = std::clamp(max_recv_sge, 1U, kMaxSges);
}

/// The parameter that has this role, or null if the call has none.
template <class T>
const T* with_role(const CallFrame& frame, api::Role role) {
  return reinterpret_cast<const T*>(frame.call->argument(role, frame.words).value_or(0));
}

template <class QpAttr>
void describe_qp(Queue& qp, const QpAttr& attr) {
  set_limits(qp, std::max(attr.cap.max_send_wr, attr.cap.max_recv_wr), attr.cap.max_send_sge,
             attr.srq == nullptr ? attr.cap.max_recv_sge : 0);
  qp.implied_flags = attr.sq_sig_all != 0 ? IBV_SEND_SIGNALED : 0;
}

/// The call has just written the sizes that it granted into the queue's attributes.
void describe_queue(const CallFrame& frame, Queue& queue, const void* address) {
  using api::Role;
  if (const auto* attr = with_role<ibv_qp_init_attr>(frame, Role::QpAttr)) describe_qp(queue, *attr);
  if (const auto* attr = with_role<ibv_qp_init_attr_ex>(frame, Role::ExtendedQpAttr)) {
    describe_qp(queue, *attr);
    if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) queue.send_ops = attr->send_ops_flags;
  }
  if (const auto* init = with_role<ibv_srq_init_attr>(frame, Role::SrqAttr))
    set_limits(queue, init->attr.max_wr, 0, init->attr.max_sge);
  if (const auto* attr = with_role<ibv_wq_init_attr>(frame, Role::WqAttr))
    set_limits(queue, attr->max_wr, 0, attr->max_sge);
  if (const auto* attr = with_role<ibv_cq_init_attr_ex>(frame, Role::ExtendedCqAttr)) queue.wc_fields = attr->wc_flags;
  if (format::kind_of(queue.id) == ObjectKind::Qp) {
    const ibv_qp_type type = static_cast<const ibv_qp*>(address)->qp_type;
    set_takes_datagrams(
        queue, api::takes_datagrams(type) || (type == IBV_QPT_DRIVER && frame.call->has(format::kMakesDatagramQp)));
  }
  const ibv_context* context = *static_cast<ibv_context* const*>(address);
  queue.is_iwarp =
      context != nullptr && context->device != nullptr && context->device->transport_type == IBV_TRANSPORT_IWARP;
  // The path for floods does not watch bad_wr.
  if (queue.is_iwarp) set_needs_times(queue);
}

Outcome made(Thread& thread, const CallFrame& frame, uint64_t start) {
  ObjectKind kind = frame.call->result.object;
  void* address = word_as<void>(frame, api::kResultWord);
  if (kind == ObjectKind::None) {
    const api::Field* output = first_handle(*frame.call, format::kOutput);
    kind = output->object;
    address = *word_as<void*>(frame, output->offset / sizeof(uint64_t));
  }
  // A nested call may have made it, as ibv_reg_mr_iova2 does for ibv_reg_mr.
  Object* object = find_object(thread, kind, address);
  const bool is_new = object == nullptr || object->made_ticks < start;
  if (is_new) object = add_object(thread, kind, address);
  if (object == nullptr) return {};
  if (Queue* queue = as_queue(object)) describe_queue(frame, *queue, address);
  return {object->id, address, is_new};
}

Outcome modified_qp(const Thread& thread, const CallFrame& frame, const ibv_qp_attr* attr, uint64_t mask,
                    Outcome outcome) {
  Queue* qp = as_queue(frame.subject);  // Null if DEVX made it.
  if (qp != nullptr && (mask & IBV_QP_DEST_QPN) != 0) qp->receiver.peer_qp_num = attr->dest_qp_num;
  if (frame.subject == nullptr || (mask & IBV_QP_STATE) == 0) return outcome;
  const ibv_qp_state state = attr->qp_state;
  if (state == IBV_QPS_INIT) outcome.milestone = Milestone::Init;
  if (state == IBV_QPS_RTR) outcome.milestone = Milestone::ReadyToReceive;
  if (state == IBV_QPS_RTS) outcome.milestone = Milestone::ReadyToSend;
  if (state == IBV_QPS_RESET && qp != nullptr) {
    // What was outstanding will never complete, so the viewer must know where the positions stand.
    outcome.totals = qp->slot;
    store_relaxed(qp->is_drained, false);
    if (const Locked session(thread); session) session->pool.outstanding().note_reset(qp->id);
  }
  return outcome;
}

Outcome got_cm_event(Thread& thread, const rdma_cm_event& event) {
  const bool is_new = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  const Object* id =
      is_new ? add_object(thread, ObjectKind::CmId, event.id) : find_or_adopt(thread, ObjectKind::CmId, event.id);
  add_unacked(thread, &event, 1);
  const bool opens = event.event == RDMA_CM_EVENT_ESTABLISHED || event.event == RDMA_CM_EVENT_CONNECT_RESPONSE;
  const bool closes = event.event == RDMA_CM_EVENT_DISCONNECTED;
  return {.object = id != nullptr ? id->id : 0,
          .subject_address = event.id,
          .milestone = is_new   ? Milestone::Requested
                       : opens  ? Milestone::Established
                       : closes ? Milestone::Disconnected
                                : Milestone::None,
          .reports_failure = api::is_bad_cm_event(event.event),
          .event = event.event,
          .event_names = &api::kCmEventType};
}

Outcome got_async_event(const Thread& thread, const ibv_async_event& event, Outcome outcome) {
  add_unacked(thread, &event, 1);
  outcome.reports_failure = api::is_bad_async_event(event.event_type);
  outcome.event = event.event_type;
  outcome.event_names = &api::kEventType;
  return outcome;
}

}  // namespace

void before_call(Thread& thread, CallFrame& frame) {
  if (const api::Field* field = first_handle(*frame.call, 0)) {
    frame.subject_address = word_as<void>(frame, field->offset / sizeof(uint64_t));
    frame.subject = find_or_adopt(thread, field->object, frame.subject_address);
  }
  const CallId id = api::id_of(*frame.call);
  if (id == CallId::ibv_ack_async_event) add_unacked(thread, if_readable<ibv_async_event>(frame, 0), -1);
  if (id == CallId::rdma_ack_cm_event) add_unacked(thread, if_readable<rdma_cm_event>(frame, 0), -1);
  if (frame.call->has(format::kSendsCommand)) decode_firmware_command(thread, frame);
  if (frame.subject == nullptr) return;

  Object& subject = *frame.subject;
  frame.subject_id = load_relaxed(subject.id);
  if (may_touch_own_queues(frame)) search_before(thread, frame);
  frame.words[api::kUnackedEventsWord] = std::max<int64_t>(load_relaxed(subject.unacked_events), 0);
  Queue* queue = as_queue(&subject);
  if (queue == nullptr) return;
  // The totals of a QP that is reset or destroyed say until when its sends were looked for.
  if (const Queue* cq = queue->cqs[0])
    store_relaxed(queue->slot->last_empty_ticks, load_relaxed(cq->slot->last_empty_ticks));
  // Once the queue is freed, another thread may make one at its address, and that takes over the slot.
  if (frame.call->has(format::kDestroys)) copy_totals(*queue->slot, thread.doomed_totals);
  frame.words[api::kUnackedCqEventsWord] = std::max<int64_t>(load_relaxed(queue->unacked_cq_events), 0);
  if (id == CallId::ibv_ack_cq_events)
    add_shared(queue->unacked_cq_events, -int64_t{static_cast<uint32_t>(frame.words[1])});
  if (frame.call->has(format::kSetsQpState) && state_set_by(thread, frame) == IBV_QPS_ERR)
    store_relaxed(queue->is_drained, true);
}

Outcome after_success(Thread& thread, const CallFrame& frame, uint64_t start) {
  if (frame.call->makes == ObjectKind::DevxObj) return made_by_firmware(thread, frame);
  if (frame.call->has(format::kCreates)) return made(thread, frame, start);
  Outcome outcome{frame.subject_id, frame.subject_address};
  // An outer call, such as rdma_destroy_ep, finds its subject already gone.
  Object* subject =
      frame.subject != nullptr && load_relaxed(frame.subject->id) == frame.subject_id ? frame.subject : nullptr;
  if (frame.call->has(format::kDestroys) && frame.subject_id != 0 && thread.doomed_totals.object == frame.subject_id) {
    outcome.totals = &thread.doomed_totals;
    thread.doomed_totals.object = 0;  // They are given once, by the innermost call.
  }
  switch (api::id_of(*frame.call)) {
    case CallId::ibv_modify_qp:
      return modified_qp(thread, frame, word_as<ibv_qp_attr>(frame, 1), frame.words[2], outcome);
    case CallId::mlx5dv_devx_obj_modify:
    case CallId::mlx5dv_devx_qp_modify:
      return modified_qp(thread, frame, &thread.command.attr, thread.command.attr_mask, outcome);
    case CallId::rdma_get_cm_event: return got_cm_event(thread, **word_as<rdma_cm_event*>(frame, 1));
    case CallId::ibv_get_async_event: return got_async_event(thread, *word_as<ibv_async_event>(frame, 1), outcome);
    case CallId::ibv_get_device_list:
      outcome.reports_failure = *word_as<ibv_device*>(frame, api::kResultWord) == nullptr;
      break;
    case CallId::rdma_destroy_id:
      // librdmacm drops a connection request that it cannot set up, and waits for the next event.
      outcome.reports_failure = frame.caller == &api::call(CallId::rdma_get_cm_event);
      break;
    case CallId::ibv_get_cq_event:
      if (Queue* cq = find_or_adopt_queue(thread, ObjectKind::Cq, *word_as<ibv_cq*>(frame, 1))) {
        add_shared(cq->unacked_cq_events, 1);
        watch_next_empty_poll(*cq);
      }
      break;
    case CallId::ibv_req_notify_cq:
      if (Queue* cq = as_queue(subject)) watch_next_empty_poll(*cq);
      break;
    case CallId::ibv_bind_mw:
      if (Queue* qp = as_queue(subject)) {
        Sums request{};
        count_send(request, *qp, IBV_WR_BIND_MW, word_as<ibv_mw_bind>(frame, 2)->send_flags);
        lane_for_post(thread, *qp, format::kSends).add(request);
        count_accepted(*qp, size_of(request), owns(thread, *qp, format::kSends));
      }
      break;
    default: break;
  }
  return outcome;
}

}  // namespace rdmatrace::record
