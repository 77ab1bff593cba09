#include "viewer/model/loading/traffic_tracker.hpp"

#include <algorithm>

#include "tracer/api/requests.hpp"

namespace rdmatrace::model {
namespace {

using read::Completion;
using read::Event;

/// How far from the front of a queue a wr_id is looked for.
constexpr size_t kSearchDepth = 1024;
constexpr size_t kMaxStrayFailures = 16;
/// So many failed QPs of each kind are never forgotten. Of the later ones, the latest stay and the rest are counted.
constexpr size_t kFailedQpsKept = 64;
constexpr size_t kMaxFailureKinds = 1024;
/// For each status of one QP. Errors to further destinations are counted with the last.
constexpr size_t kSrdDestinationsKept = 8;
constexpr size_t kMaxSrdErrors = 64;
/// NCCL signals one in 256 of its clear-to-send writes, and gives the others wr_id 0.
constexpr size_t kMaxNamesakes = 256;
constexpr size_t kQpsWithAllNamesakes = 4;
constexpr size_t kNone = SIZE_MAX;

int32_t distance(uint32_t from, uint32_t to) { return static_cast<int32_t>(to - from); }

Work work_of(const Event& event, const read::Request& request) {
  Work work;
  work.request = request;
  work.posted = {event.start, event.site};
  work.tid = event.tid;
  work.is_receive = event.is_receive;
  work.set_sges(event.sges_of(request));
  return work;
}

/// The first request with that wr_id. Only a signalled one can complete with success.
size_t find_by_id(const WorkQueue& queue, uint64_t wr_id, bool must_be_signalled) {
  const auto pending = queue.pending.items();
  for (size_t i = 0, tried = 0; i < pending.size() && tried < kSearchDepth; ++i) {
    if (must_be_signalled && !pending[i].is_signalled) continue;
    if (pending[i].request.wr_id == wr_id) return i;
    ++tried;
  }
  return kNone;
}

/// How many requests stand before the one that is signalled as number `index`.
size_t count_before(const WorkQueue& queue, uint32_t index) {
  const auto pending = queue.pending.items();
  size_t count = 0;
  for (; count < pending.size(); ++count) {
    const int32_t ahead = distance(index, pending[count].signalled_index);
    if (ahead > 0 || (ahead == 0 && pending[count].is_signalled)) break;
  }
  return count;
}

std::vector<Work> first_of(const WorkQueue& queue, size_t skip, size_t count) {
  const auto pending = queue.pending.items().subspan(skip);
  return {pending.begin(), pending.begin() + static_cast<ptrdiff_t>(std::min(count, pending.size()))};
}

void describe(QpFailure& failure, const Event& poll, const Completion& wc, bool is_guess) {
  failure.wc = wc;
  failure.polled = {poll.start, poll.site};
  failure.cq = poll.object;
  failure.is_guess = is_guess;
  failure.injected = wc.injected != 0;
  failure.evidence = {};
}

}  // namespace

TrafficTracker::TrafficTracker(Process& process, ObjectTracker& objects, Time since, const Allowance& allowance,
                               const Observers& observers)
    : process_(process), objects_(objects), since_(since), allowance_(allowance), observers_(observers) {
  const format::Loss& loss = process.trace->header().loss;
  if (loss.traffic_chunks != 0) whole_from_ = process.trace->clock().time(loss.traffic_until);
  process.traffic_whole_from = whole_from_;
}

Cq* TrafficTracker::cq(ObjectId id) { return find_in(process_.cqs, id); }

WorkQueue& TrafficTracker::receives_of(Qp& qp) { return const_cast<WorkQueue&>(qp.receive_queue()); }

WorkQueue* TrafficTracker::queue_of(const Event& event) {
  if (Qp* qp = objects_.qp(event.object)) return event.is_receive ? &qp->receives : &qp->sends;
  Srq* srq = find_in(process_.srqs, event.object);
  return srq != nullptr ? &srq->receives : nullptr;
}

void TrafficTracker::take(const Event& event) {
  if (!event.verb) return event.is(CallId::fact_error_entry) ? take_error_entry(event) : take_frequent(event);
  if (event.is_post()) return take_post(event);
  if (event.is_poll()) take_poll(event);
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
  } else if (const Qp* binder = event.is(CallId::ibv_bind_mw) ? objects_.qp(event.object) : nullptr) {
    const read::Value info = event.args["mw_bind"]["bind_info"];
    const ObjectId mw = event.args["mw"].handle();
    const auto rkey = static_cast<uint32_t>(event.args["object"]["rkey"].number());
    objects_.bind_window(mw, {mw,
                              binder->pd,
                              binder->context,
                              0,
                              rkey,
                              info["addr"].number(),
                              info["length"].number(),
                              static_cast<uint32_t>(info["mw_access_flags"].number()),
                              true,
                              {{event.start, event.site}, {}}});
  }
}

void TrafficTracker::take_post(const Event& event) {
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
  if (event.start > whole_from_ && (whole_from_ == 0 || queue->last_success > whole_from_)) {
    queue->deepest = std::max<uint64_t>(queue->deepest, queue->pending.size());
  }
}

void TrafficTracker::note_send(Qp& qp, const Work& work) {
  const read::Request& request = work.request;
  ++qp.counts.sends;
  ++process_.traffic_seen;
  qp.counts.signalled += work.is_signalled ? 1 : 0;
  qp.counts.bytes_sent += request.length;
  objects_.history().add(qp, work.posted.time, {.sends = 1, .bytes_sent = request.length});
  (format::is_message(request.opcode)   ? qp.mix.messages
   : request.opcode == IBV_WR_RDMA_READ ? qp.mix.reads
                                        : qp.mix.writes) += request.length;
  if (format::is_message(request.opcode)) {
    ++qp.counts.messages;
    qp.sends.last_message = work.message_index;
    qp.sends.last_message_time = work.posted.time;
  }
  if (request.has_destination) note_datagram(qp, work);
  if (request.opcode == IBV_WR_LOCAL_INV) objects_.invalidate(request.imm_data, work.posted);
  if (request.opcode == IBV_WR_BIND_MW) {
    const auto mw = static_cast<ObjectId>(request.extra.second);
    objects_.bind_window(mw, {mw,
                              qp.pd,
                              qp.context,
                              0,
                              request.rkey,
                              request.remote_addr,
                              request.extra.first,
                              request.extra.access,
                              true,
                              {work.posted, {}}});
  }
}

void TrafficTracker::note_datagram(Qp& qp, const Work& work) {
  const Path* known = objects_.address(work.request.ah);
  const std::optional<Path> path = known != nullptr ? std::optional(*known) : std::nullopt;
  auto flow = std::find_if(qp.flows.rbegin(), qp.flows.rend(), [&](const Flow& each) {
    const read::Request& last = each.last.request;
    return last.remote_qpn == work.request.remote_qpn && last.remote_qkey == work.request.remote_qkey &&
           each.path == path;
  });
  if (flow == qp.flows.rend()) {
    qp.has_more_flows = qp.has_more_flows || qp.flows.size() == allowance_.flows;
    if (qp.has_more_flows) return;
    qp.flows.push_back({path, 0, work.posted.time, work, work});
    flow = qp.flows.rbegin();
  }
  ++flow->count;
  flow->last = work;
  if (work.request.length > flow->longest.request.length) flow->longest = work;
}

Refusal TrafficTracker::refusal(const Event& event) {
  Refusal refused;
  refused.posted = event.position + event.accepted;
  for (size_t i = event.accepted; i < event.requests.size() && refused.batch.size() < 64; ++i) {
    refused.batch.push_back(work_of(event, event.requests[i]));
  }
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
  own.last_success = queue.last_success = poll.start;
  own.guessed += wc.qp == 0 ? 1 : 0;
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
    const bool post_is_lost = index != kNone && !is_there && (whole_from_ != 0 || poll.trace->damaged_chunks() != 0);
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
    queue.retired = work.position + 1;
    if (is_shared) {
      queue.pending.erase(index);
    } else {
      queue.pending.pop(index + 1);
    }
  }
}

/// On SRD the wr_id alone tells which request has completed, and that says nothing of those before it.
void TrafficTracker::take_unordered(Qp& qp, const Event& poll, const Completion& wc, bool is_guess) {
  // No later completion would retire a request whose own poll was overwritten.
  if (poll.start > whole_from_) {
    qp.sends.drop_posted_by(whole_from_);
    qp.receives.drop_posted_by(whole_from_);
  }
  const bool failed = wc.status != IBV_WC_SUCCESS;
  const bool may_be_send = failed ? qp.send_cq == poll.object : (wc.opcode & IBV_WC_RECV) == 0;
  const bool may_be_receive = failed ? qp.recv_cq == poll.object : !may_be_send;
  const size_t send = may_be_send ? find_by_id(qp.sends, wc.wr_id, false) : kNone;
  const size_t receive = may_be_receive && send == kNone ? find_by_id(qp.receives, wc.wr_id, false) : kNone;
  const bool is_receive = receive != kNone || !may_be_send;
  WorkQueue& queue = is_receive ? qp.receives : qp.sends;
  const size_t index = is_receive ? receive : send;
  const Work* work = index != kNone ? &queue.pending[index] : nullptr;
  queue.retired.reset();
  if (failed) ++queue.drift;  // It has left the queue, and the count of successes does not show that.
  if (poll.start >= since_) {
    if (failed) note_srd_error(qp, work, poll, wc, is_guess);
    if (!failed && work != nullptr && !is_receive) note_srd_success(qp, *work, poll.start);
    if (work != nullptr) observers_.completed(qp, *work, poll, wc);
  }
  if (work != nullptr) queue.pending.erase(index);
}

void TrafficTracker::note_srd_error(Qp& qp, const Work* work, const Event& poll, const Completion& wc, bool is_guess) {
  const Path* known = work != nullptr && work->request.has_destination ? objects_.address(work->request.ah) : nullptr;
  const std::optional<Path> path = known != nullptr ? std::optional(*known) : std::nullopt;
  const uint32_t remote_qpn = work != nullptr ? work->request.remote_qpn : 0;
  SrdError* error = nullptr;
  SrdError* recovered = nullptr;
  size_t alike = 0;
  bool is_same = false;
  for (SrdError& each : qp.srd_errors) {
    if (each.first.wc.status != wc.status || is_same) continue;
    error = &each;
    ++alike;
    if (each.recovered) recovered = &each;
    is_same = each.first.wc.vendor_err == wc.vendor_err && each.path == path && each.remote_qpn == remote_qpn;
  }
  const bool has_room = alike < kSrdDestinationsKept && qp.srd_errors.size() < kMaxSrdErrors;
  if (!is_same && (has_room || recovered != nullptr)) {
    // A destination that works again gives up its place, and hands on its count.
    error = has_room ? &qp.srd_errors.emplace_back() : recovered;
    describe(error->first, poll, wc, is_guess);
    error->first.first_time = error->unbroken_since = poll.start;
    error->first.work = work != nullptr ? std::optional(*work) : std::nullopt;
    error->path = path;
    error->remote_qpn = remote_qpn;
    if (wc.status != IBV_WC_RNR_RETRY_EXC_ERR && has_room && failed_qps_++ < kFailedQpsKept) qp.is_named = true;
  }
  if (error == nullptr) return;
  ++error->first.others;
  if (error->recovered) error->unbroken_since = poll.start;
  error->recovered.reset();
  error->last_time = poll.start;
}

void TrafficTracker::note_srd_success(Qp& qp, const Work& send, Time time) {
  for (SrdError& error : qp.srd_errors) {
    // One that was under way at the error does not make it good.
    if (error.recovered || error.remote_qpn != send.request.remote_qpn || send.posted.time < error.last_time) continue;
    const Path* path = objects_.address(send.request.ah);
    if (path != nullptr && error.path == *path) error.recovered = time;
  }
}

/// A signalled request would have completed before any later one failed, so the search ends at the first.
std::vector<Work> TrafficTracker::namesakes_of(const WorkQueue& sends, size_t index, uint32_t status) const {
  const auto pending = sends.pending.items();
  std::vector<const Work*> found;
  for (size_t i = index + 1; i < pending.size() && !pending[i - 1].is_signalled; ++i) {
    if (pending[i].request.wr_id == pending[index].request.wr_id) found.push_back(&pending[i]);
  }
  // A lost path fails every QP of every rank at once, and the contents of the requests do not matter then.
  const bool keeps_all = status != IBV_WC_RETRY_EXC_ERR && failed_qps_ <= kQpsWithAllNamesakes;
  const size_t most = keeps_all ? kMaxNamesakes : std::min(allowance_.pending, kMaxNamesakes);
  std::vector<Work> kept;
  for (const Work* work : std::span(found).last(std::min(most, found.size()))) kept.push_back(*work);
  return kept;
}

void TrafficTracker::keep_or_count(Qp& qp) {
  QpFailure& failure = *qp.failure;
  const uint64_t site = failure.work ? failure.work->posted.site : failure.polled.site;
  // Past the limit, which only a damaged trace reaches, all further kinds count as one.
  const bool has_room = failure_kinds_.size() < kMaxFailureKinds;
  FailureKind& kind =
      failure_kinds_[has_room ? std::pair(uint32_t{failure.wc.status}, site) : std::pair(0U, uint64_t{0})];
  if (kind.first == nullptr) kind.first = &failure;
  if (++kind.qps <= kFailedQpsKept) qp.is_named = true;
  failure.first_of_kind = kind.first;
}

void TrafficTracker::take_failure(Qp* qp, const Event& poll, const Completion& wc, bool is_guess) {
  const bool is_flush = wc.status == IBV_WC_WR_FLUSH_ERR;
  if (qp == nullptr) {
    auto& strays = process_.stray_failures;
    auto same = std::find_if(strays.begin(), strays.end(),
                             [&](const QpFailure& f) { return f.wc.status == wc.status && f.cq == poll.object; });
    if (poll.start < since_ || (same == strays.end() && strays.size() == kMaxStrayFailures)) return;
    QpFailure& stray = same != strays.end() ? *same : strays.emplace_back();
    if (stray.flushes + stray.others == 0) describe(stray, poll, wc, is_guess);
    ++(is_flush ? stray.flushes : stray.others);
    return;
  }

  ++qp->counts.errors;
  objects_.history().add(*qp, poll.start, {.errors = 1});
  if (qp->is_srd && !is_flush) return take_unordered(*qp, poll, wc, is_guess);
  // The opcode is undefined, so the wr_id and the CQ must tell which queue it is of.
  WorkQueue& receives = receives_of(*qp);
  if (wc.qp != 0 && qp->sends.guessed == 0 && !qp->is_srd) {
    // What the successes before it have retired, though their polls may be lost.
    const size_t before = count_before(qp->sends, wc.position + qp->sends.drift - 1);
    const bool is_there = before < qp->sends.pending.size() &&
                          qp->sends.pending[before].signalled_index == wc.position + qp->sends.drift - 1;
    qp->sends.pending.pop(before + (is_there ? 1 : 0));
  }
  const size_t send = qp->send_cq == poll.object ? find_by_id(qp->sends, wc.wr_id, false) : kNone;
  const size_t receive = qp->recv_cq == poll.object ? find_by_id(receives, wc.wr_id, false) : kNone;
  const bool only_receives_get_it = wc.status == IBV_WC_LOC_LEN_ERR || wc.status == IBV_WC_LOC_ACCESS_ERR;
  const bool is_receive = receive != kNone && (send == kNone || (only_receives_get_it && receive == 0));
  WorkQueue& queue = is_receive ? receives : qp->sends;
  const size_t index = is_receive ? receive : send;

  const bool is_expected = is_flush && qp->drained;
  if (poll.start >= since_) {
    const bool is_first = !qp->failure;
    if (is_first) {
      qp->failure = std::make_unique<QpFailure>();
      qp->failure->first_time = poll.start;
      const size_t count = is_expected ? 0 : std::min<size_t>(allowance_.pending, failed_qps_ < 64 ? 256 : 2);
      qp->failure->sends =
          first_of(qp->sends, send != kNone && !is_receive ? send - std::min(send, count / 2) : 0, count);
      qp->failure->receives = first_of(receives, 0, count);
      failed_qps_ += is_expected ? 0 : 1;
    }
    QpFailure& failure = *qp->failure;
    if (is_first || (!is_flush && failure.wc.status == IBV_WC_WR_FLUSH_ERR)) {
      describe(failure, poll, wc, is_guess);
      if (index != kNone && !is_receive && !is_flush) failure.namesakes = namesakes_of(queue, index, wc.status);
      failure.work = index != kNone ? std::optional(queue.pending[index]) : std::nullopt;
      if (!is_expected) keep_or_count(*qp);
      if (!is_expected) latest_failures_[poll.tid] = {qp->id, poll.start};
    }
    ++(is_flush ? failure.flushes : failure.others);
  }
  if (index == kNone) return;
  if (poll.start >= since_) observers_.completed(*qp, queue.pending[index], poll, wc);
  if (qp->is_srd || (&queue != &qp->receives && is_receive)) {
    queue.pending.erase(index);
  } else {
    queue.pending.pop(index + 1);
  }
}

}  // namespace rdmatrace::model
