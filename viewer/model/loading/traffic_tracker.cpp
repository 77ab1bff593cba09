#include "viewer/model/loading/traffic_tracker.hpp"

#include <algorithm>
#include <utility>

#include "tracer/api/requests.hpp"
#include "viewer/model/loading/queue_search.hpp"

namespace rdmatrace::model {
namespace {

using read::Completion;
using read::Event;

constexpr size_t kBatchKept = 64;

/// Tells a new request from a reminder of the last one. Called before the message is counted anywhere.
void note_message(Qp& qp, Time posted) {
  if (qp.sends.last_message_time > qp.receives.last_success) {
    // Once they are half as many as the replies before them, the messages are taken to need no reply.
    if (posted - qp.asked >= reply_deadline(qp) && only_reminded(qp) && 2 * (qp.reminders + 1) < qp.replies_in_a_row) {
      ++qp.reminders;
      return;
    }
    qp.replies_in_a_row = 0;
  }
  qp.asked = posted;
  qp.reminders = 0;
  qp.traffic_when_asked = qp.process->traffic_seen + 1;
}

Work work_of(const Event& event, const read::Request& request) {
  Work work;
  work.request = request;
  work.posted = {event.start, event.site};
  work.tid = event.tid;
  work.is_receive = event.is_receive;
  work.is_built = !event.is_chain();
  work.is_untimed = event.untimed;
  work.set_sges(event.sges_of(request));
  return work;
}

bool repeats_its_last_request(const Event& post) {
  const auto gist = [&](const read::Request& request) {
    return std::tuple(request.wr_id, request.remote_addr, request.sge_count != 0 ? post.sges_of(request)[0].addr : 0);
  };
  return !post.requests.empty() && std::ranges::count(post.requests, gist(post.requests.back()), gist) > 1;
}

void note_awaited(Qp& qp, const Work& send, Cq& cq) {
  const std::optional<uint32_t> before = qp.signalled_outstanding_before(send);
  if (!before) return;
  cq.awaited += uint64_t{*before} + 1 - std::exchange(qp.awaited, *before + 1);
  if (*before == 0 && cq.awaited <= cq.cqe) cq.most_awaited = 0;  // All of a burst came, so nothing overflowed.
  if (cq.cqe == 0 || cq.awaited <= std::max(cq.cqe, cq.most_awaited)) return;
  // The running sum still has the shares of QPs that are gone.
  cq.awaited = 0;
  for (const Qp* each : cq.qps) cq.awaited += each->send_cq == cq.id ? each->awaited : 0;
  if (cq.awaited > cq.cqe) cq.most_awaited = std::max(cq.most_awaited, cq.awaited);
}

}  // namespace

TrafficTracker::TrafficTracker(Process& process, ObjectTracker& objects, Time since, const Allowance& allowance,
                               const Observers& observers)
    : process_(process), objects_(objects), since_(since), allowance_(allowance), observers_(observers) {}

Cq* TrafficTracker::cq(ObjectId id) { return find_in(process_.cqs, id); }

WorkQueue& TrafficTracker::receives_of(Qp& qp) { return const_cast<WorkQueue&>(qp.receive_queue()); }

WorkQueue* TrafficTracker::queue_of(const Event& event) {
  if (Qp* qp = objects_.qp(event.object)) return event.is_receive ? &qp->receives : &qp->sends;
  Srq* srq = find_in(process_.srqs, event.object);
  return srq != nullptr ? &srq->receives : nullptr;
}

void TrafficTracker::take(const Event& event) {
  if (!event.verb) return event.is(CallId::fact_error_entry) ? take_error_entry(event) : take_frequent(event);
  const bool bounds_batch = event.shape() == read::Shape::BatchStart || event.shape() == read::Shape::BatchAbort ||
                            event.shape() == read::Shape::BatchPost;
  if (Qp* qp = bounds_batch ? objects_.qp(event.object) : nullptr)
    qp->open_batch = event.shape() == read::Shape::BatchStart ? Moment{event.start, event.site} : Moment{};
  if (event.is_post()) return take_post(event);
  if (event.is_poll()) return take_poll(event);
  if (Cq* polled = event.is(CallId::ibv_end_poll) ? cq(event.object) : nullptr) polled->open_poll = {};
}

void TrafficTracker::take_frequent(const Event& event) {
  if (event.failed || event.unfinished || event.abandoned) return;
  if (event.is(CallId::fact_incident)) {
    const auto* latest = find_in(latest_failures_, event.tid);
    const Qp* qp = latest != nullptr ? objects_.qp(latest->first) : nullptr;
    QpFailure* failure = qp != nullptr ? qp->failure.get() : nullptr;
    if (failure != nullptr && failure->polled.time == latest->second &&
        event.args["status"].number() == failure->wc.status && !failure->evidence) {
      failure->evidence = read::KeptValue(event.evidence);
    }
  } else if (Cq* armed = event.is(CallId::ibv_req_notify_cq) ? cq(event.object) : nullptr) {
    armed->last_notify = {event.start, event.site};
    armed->solicited_only = event.args["solicited_only"].number() != 0;
  } else if (Cq* woken = event.is(CallId::ibv_get_cq_event) ? cq(event.args["cq"].handle()) : nullptr) {
    woken->last_event = event.end;
    ++woken->unacknowledged_events;
  } else if (Cq* acknowledged = event.is(CallId::ibv_ack_cq_events) ? cq(event.object) : nullptr) {
    acknowledged->unacknowledged_events -= static_cast<uint32_t>(event.args["nevents"].number());
  } else if (const Qp* binder = event.is(CallId::ibv_bind_mw) ? objects_.qp(event.object) : nullptr) {
    const read::Value info = event.args["mw_bind"]["bind_info"];
    const ObjectId mw = event.args["mw"].handle();
    const auto rkey = static_cast<uint32_t>(event.args["object"]["rkey"].number());
    objects_.bind_window({mw,
                          binder->pd,
                          binder->context,
                          0,
                          rkey,
                          info["addr"].number(),
                          info["length"].number(),
                          static_cast<uint32_t>(info["mw_access_flags"].number()),
                          true,
                          {{event.start, event.site}, {}}},
                         {.qp = binder->id, .mr = info["mr"].handle()});
  }
}

void TrafficTracker::take_post(const Event& event) {
  if (event.unfinished && event.tid == process_.ending().tid) {
    process_.unfinished_post.clear();
    for (const read::Request& request : std::span(event.requests).first(std::min(event.requests.size(), kBatchKept)))
      process_.unfinished_post.push_back(work_of(event, request));
  }
  WorkQueue* queue = queue_of(event);
  if (queue == nullptr || event.accepted == 0) return;
  Qp* qp = objects_.qp(event.object);
  uint32_t signalled = event.is_receive ? event.position : event.signalled;
  uint32_t messages = event.messages;
  const size_t count = std::min<size_t>(event.accepted, event.requests.size());
  for (size_t i = 0; i < count; ++i) {
    const read::Request& request = event.requests[i];
    if (queue->pending.size() == WorkQueue::kMaxPending) queue->pending.pop(1);
    Work work = work_of(event, request);
    work.is_signalled =
        event.is_receive || (request.send_flags & IBV_SEND_SIGNALED) != 0 || (qp != nullptr && qp->signals_all);
    work.position = event.position + i;
    work.signalled_index = signalled;
    work.message_index = messages;
    signalled += work.is_signalled ? 1 : 0;
    messages += !event.is_receive && format::is_message(request.opcode) ? 1 : 0;
    queue->last_wr_id = request.wr_id;
    if (qp != nullptr) observers_.before_post(*qp, work);
    if (qp != nullptr && !event.is_receive) note_send(*qp, work);
    queue->pending.push() = std::move(work);
  }
  if (qp != nullptr && event.is_receive) qp->counts.receives += event.accepted;
  if (queue->first_post == 0) queue->first_post = event.start;
  queue->last_post = {event.start, event.site};
  process_.last_progress = event.start;
  // Until a completion has been seen since the gap, old requests would be counted as still there.
  const Time whole_from = process_.lost_until[kTraffic];
  if (event.start > whole_from && (whole_from == 0 || queue->last_success > whole_from)) {
    queue->deepest = std::max<uint64_t>(queue->deepest, queue->pending.size());
  }
}

void TrafficTracker::note_send(Qp& qp, const Work& work) {
  const read::Request& request = work.request;
  if (format::is_message(request.opcode)) note_message(qp, work.posted.time);
  ++qp.counts.sends;
  ++process_.traffic_seen;
  qp.counts.signalled += work.is_signalled ? 1 : 0;
  if (Cq* sent_to = work.is_signalled ? cq(qp.send_cq) : nullptr) note_awaited(qp, work, *sent_to);
  qp.counts.bytes_sent += request.length;
  objects_.history().add(qp, work.posted.time, {.sends = 1, .bytes_sent = request.length});
  (format::is_message(request.opcode)   ? qp.mix.messages
   : request.opcode == IBV_WR_RDMA_READ ? qp.mix.reads
                                        : qp.mix.writes) += request.length;
  if (format::is_message(request.opcode)) {
    ++qp.counts.messages;
    qp.sends.last_message = work.message_index;
    qp.sends.last_message_time = work.posted.time;
    qp.sends.last_was_solicited = (request.send_flags & IBV_SEND_SOLICITED) != 0;
  }
  if (request.has_destination || qp.type == IBV_QPT_UC || request.opcode == IBV_WR_SEND_WITH_INV)
    note_datagram(qp, work);
  if (request.opcode == IBV_WR_LOCAL_INV) objects_.invalidate(request.imm_data, work.posted);
  if (request.opcode == IBV_WR_BIND_MW) {
    const auto mw = static_cast<ObjectId>(request.extra.second);
    objects_.bind_window({mw,
                          qp.pd,
                          qp.context,
                          0,
                          request.rkey,
                          request.remote_addr,
                          request.extra.first,
                          request.extra.access,
                          true,
                          {work.posted, {}}},
                         {.qp = qp.id, .mr = static_cast<ObjectId>(request.extra.second >> 32), .is_posted = true});
  }
}

void TrafficTracker::note_datagram(Qp& qp, const Work& work) {
  const Path* known = objects_.address(work.request.ah);
  const std::optional<Path> path = known != nullptr ? std::optional(*known) : std::nullopt;
  auto flow = std::find_if(qp.flows.rbegin(), qp.flows.rend(), [&](const Flow& each) {
    const read::Request& last = each.last.request;
    return last.remote_qpn == work.request.remote_qpn && last.remote_qkey == work.request.remote_qkey &&
           each.path == path &&
           (last.has_destination || (last.opcode == work.request.opcode && last.rkey == work.request.rkey));
  });
  if (flow == qp.flows.rend()) {
    qp.has_more_flows = qp.has_more_flows || qp.flows.size() == allowance_.flows;
    if (qp.has_more_flows) return;
    qp.flows.push_back({path, 0, 0, work.posted.time, work, work});
    flow = qp.flows.rbegin();
  }
  if (flow->count++ == 0 || flow->last.request.ah != work.request.ah) {
    const LiveObject* ah = find_in(process_.live, work.request.ah);
    flow->ah_pd = ah != nullptr ? ah->uses[0] : 0;
  }
  flow->last = work;
  if (work.request.length > flow->longest.request.length) flow->longest = work;
}

Refusal TrafficTracker::refusal(const Event& event) {
  Refusal refused;
  refused.posted = event.position + event.accepted;
  refused.accepted = event.accepted;
  for (size_t i = event.accepted; i < event.requests.size() && refused.batch.size() < kBatchKept; ++i) {
    refused.batch.push_back(work_of(event, event.requests[i]));
  }
  refused.is_ring = event.is_chain() && event.truncated && repeats_its_last_request(event);
  if (!refused.batch.empty()) refused.work = refused.batch.front();
  if (event.is_chain()) refused.batch.resize(std::min<size_t>(refused.batch.size(), 1));
  const WorkQueue* queue = queue_of(event);
  if (queue == nullptr) return refused;

  const Qp* qp = objects_.qp(event.object);
  const uint32_t posted = refused.posted;
  const uint32_t done = event.done + queue->guessed;
  uint32_t signalled = event.is_receive ? posted : event.signalled;
  for (size_t i = 0; !event.is_receive && i < std::min<size_t>(event.accepted, event.requests.size()); ++i) {
    signalled += (event.requests[i].send_flags & IBV_SEND_SIGNALED) != 0 || (qp != nullptr && qp->signals_all) ? 1 : 0;
  }
  refused.signalled_outstanding = std::max(distance(done + (queue->guessed == 0 ? queue->drift : 0), signalled), 0);
  if (signalled == posted) refused.outstanding = refused.signalled_outstanding;
  if (queue->retired && (queue->done == event.done || queue->guessed != 0) && qp != nullptr)
    refused.outstanding = posted - *queue->retired;
  if (!queue->pending.empty() && refused.outstanding == queue->pending.size()) refused.oldest = queue->pending[0];
  return refused;
}

void TrafficTracker::take_poll(const Event& event) {
  if (event.failed) return;
  Cq undescribed;  // The record of its making was dropped. Its completions still count.
  Cq* polled = cq(event.object);
  if (polled == nullptr) polled = &undescribed;
  if (event.completions.empty()) {
    polled->last_empty_poll = {event.start, event.site};
    return;
  }
  polled->last_completion = event.start;
  if (event.is(CallId::ibv_start_poll)) polled->open_poll = {event.start, event.site};
  for (const Completion& wc : event.completions) {
    Qp* qp = wc.qp != 0 ? objects_.qp(wc.qp) : nullptr;
    const bool is_guess = qp == nullptr && (event.wc_fields & IBV_WC_EX_WITH_QP_NUM) == 0;
    if (is_guess) {
      polled->lacks_qp_num = true;
      qp = guess_qp(*polled, wc);
    }
    if (wc.status != IBV_WC_SUCCESS) {
      take_failure(qp, event, wc, is_guess);
      continue;
    }
    process_.last_progress = event.start;
    if (qp != nullptr && (wc.opcode & IBV_WC_RECV) == 0 && qp->awaited != 0) {
      --qp->awaited;
      --polled->awaited;
    }
    if (qp != nullptr)
      take_success(*qp, event, wc, is_guess || (polled->lacks_qp_num && qp->sends.guessed + qp->receives.guessed != 0));
  }
}

/// The QP whose oldest request with that wr_id is the oldest of all.
Qp* TrafficTracker::guess_qp(const Cq& cq, const Completion& wc) {
  Qp* best = nullptr;
  Time oldest = read::kEndOfTime;
  const bool succeeded = wc.status == IBV_WC_SUCCESS;
  for (Qp* qp : std::span(cq.qps).first(std::min(cq.qps.size(), kSearchDepth))) {
    for (const bool receive : {false, true}) {
      if ((receive ? qp->recv_cq : qp->send_cq) != cq.id || (succeeded && receive != ((wc.opcode & IBV_WC_RECV) != 0)))
        continue;
      const WorkQueue& queue = receive ? receives_of(*qp) : qp->sends;
      // A success can only be that of the first signalled request.
      const size_t index = succeeded && qp->srq == 0 && !qp->is_srd && !queue.pending.empty()
                               ? count_before(queue, queue.pending[0].signalled_index)
                               : find_by_id(queue, wc.wr_id, succeeded);
      if (index >= queue.pending.size() || queue.pending[index].request.wr_id != wc.wr_id) continue;
      if (queue.pending[index].posted.time >= oldest) continue;
      oldest = queue.pending[index].posted.time;
      best = qp;
    }
  }
  return best;
}

void TrafficTracker::take_success(Qp& qp, const Event& poll, const Completion& wc, bool by_id_alone) {
  const bool is_receive = (wc.opcode & IBV_WC_RECV) != 0;
  WorkQueue& own = is_receive ? qp.receives : qp.sends;
  WorkQueue& queue = is_receive ? receives_of(qp) : qp.sends;
  ++(is_receive ? qp.counts.receives_done : qp.counts.sends_done);
  objects_.history().add(
      qp, poll.start,
      is_receive ? Traffic{.receives_done = 1, .bytes_received = wc.byte_len} : Traffic{.sends_done = 1});
  if (is_receive && qp.sends.last_message_time > own.last_success) {
    qp.replies_in_a_row = qp.reminders == 0 ? qp.replies_in_a_row + 1 : 1;
    qp.last_reply = poll.start - qp.sends.last_message_time;
    if (process_.knows(kTraffic, qp.sends.last_message_time))
      qp.slowest_reply = std::max(qp.slowest_reply, qp.last_reply);
  }
  own.last_success = queue.last_success = poll.start;
  own.guessed += wc.qp == 0 ? 1 : 0;
  if (qp.state < (is_receive ? IBV_QPS_RTR : IBV_QPS_RTS)) qp.worked_before_ready = true;
  if (is_receive) {
    ++process_.traffic_seen;
    qp.counts.bytes_received += wc.byte_len;
    qp.saw_byte_len = qp.saw_byte_len || (poll.wc_fields & IBV_WC_EX_WITH_BYTE_LEN) != 0;
    own.last_message = wc.position;
    own.last_message_time = wc.qp != 0 ? poll.start : 0;
    if ((wc.wc_flags & IBV_WC_WITH_INV) != 0) objects_.invalidate(wc.imm_data, {poll.start, poll.site});
  }

  if (qp.is_srd) {
    if (wc.qp != 0) queue.done = wc.position + 1;
    return take_unordered(qp, poll, wc, by_id_alone);
  }

  // Queue order decides, and the wr_id confirms. It alone decides for an SRQ, whose QPs complete in any order.
  const bool is_shared = &own != &queue;
  const uint32_t expected = wc.position + queue.drift;
  size_t index = is_shared || by_id_alone ? kNone : count_before(queue, expected);
  const bool is_there = index < queue.pending.size() && queue.pending[index].signalled_index == expected;
  if (!is_there || queue.pending[index].request.wr_id != wc.wr_id) {
    const bool post_is_lost =
        index != kNone && !is_there && (!process_.knows(kTraffic) || poll.trace->damaged_chunks() != 0);
    if (post_is_lost) queue.pending.pop(index);
    index = post_is_lost ? kNone : find_by_id(queue, wc.wr_id, true);
    // A request that we cannot see has completed, or a datagram was dropped with its receive.
    if (!is_shared && !by_id_alone && !post_is_lost)
      queue.drift = index != kNone ? queue.pending[index].signalled_index - wc.position : queue.drift;
  }
  if (!is_shared && wc.qp != 0) queue.done = wc.position + 1;
  queue.retired.reset();
  if (index != kNone) {
    const Work& work = queue.pending[index];
    if (poll.start >= since_) observers_.completed(qp, work, poll, wc);
    process_.last_steps.completed = work;
    queue.retired = work.position + 1;
    // A success also vouches for the unsignalled requests before it.
    for (size_t done = 0; !is_receive && done <= index; ++done)
      queue.longest_done = std::max(queue.longest_done, queue.pending[done].request.length);
    if (queue.pending.size() == 1 && process_.knows(kTraffic, poll.start)) queue.ran_empty = true;
    if (is_shared) {
      queue.pending.erase(index);
    } else {
      queue.pending.pop(index + 1);
    }
  }
}

}  // namespace rdmatrace::model
