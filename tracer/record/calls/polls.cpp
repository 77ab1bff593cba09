// ibv_poll_cq and the extended CQ. A poll is recorded after the provider has answered.
#include <algorithm>

#include "tracer/record/calls/verbs.hpp"
#include "tracer/record/evidence/failures.hpp"
#include "tracer/record/state/lanes.hpp"

namespace rdmatrace::record {
namespace {

using format::Completion;
using format::Verb;

constexpr size_t kCompletionsPerRecord = 64;
static_assert(offsetof(Completion, injected) == offsetof(ibv_wc, dlid_path_bits) + 1);

/// Polls closer together than this are a spin, of which one in kLongestStride is timed.
constexpr uint64_t kSpinTicks = 4096;
constexpr int32_t kLongestStride = 256;

format::Poll* begin_poll(Thread& thread, Verb verb, uint8_t flags, const Object& cq, uint64_t now, uint64_t site,
                         int32_t argument) {
  auto* poll = reinterpret_cast<format::Poll*>(thread.begin(verb, flags | format::kReturned, cq.id, now, site));
  if (poll != nullptr) poll->argument = argument;
  return poll;
}

/// A poll with no completion: the first after a notify, or one that failed.
void record_bare_poll(Thread& thread, Verb verb, const Object& cq, uint64_t site, int32_t argument,
                      const VerbFailure* failure) {
  format::Poll* poll = begin_poll(thread, verb, failure != nullptr ? format::kFailed : 0, cq, ticks(), site, argument);
  if (poll == nullptr) return;
  thread.commit(poll + 1);
  if (failure != nullptr) put_result(thread, *failure, 0, 0);
}

[[gnu::noinline]] void stamp_empty_poll(Verb verb, const void* handle, uint64_t site, int32_t argument, bool counted) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  if (!counted) thread->count(verb);
  if (Object* cq = find_or_adopt(*thread, ObjectKind::Cq, handle)) {
    if (!counted) LaneUse(*thread, *cq, format::kPolls).add(format::kCount, 1);
    const uint64_t now = ticks();
    const int32_t stride = load_relaxed(cq->stamp_stride);
    const bool spins = now - load_relaxed(cq->slot->last_empty_ticks) < kSpinTicks * (stride + 1);
    store_relaxed(cq->stamp_stride, spins ? std::min(2 * stride + 1, kLongestStride) : 0);
    store_relaxed(cq->polls_until_stamp, load_relaxed(cq->stamp_stride));
    store_relaxed(cq->slot->last_empty_ticks, now);
    store_relaxed(cq->slot->last_empty_tid, thread->tid);
    store_relaxed(cq->slot->last_empty_site, site);
    if (load_relaxed(cq->record_next_empty)) {
      store_relaxed(cq->record_next_empty, false);
      record_bare_poll(*thread, verb, *cq, site, argument, nullptr);
    }
    keep_time(*thread, now);
  }
  leave_recorder(thread);
}

/// It writes no record, so it need not claim the thread.
[[gnu::always_inline]] inline void count_empty_poll(Verb verb, const void* handle, uint64_t site, int32_t argument) {
  const Thread* thread = idle_self;
  Object* cq = find_object(ObjectKind::Cq, handle);
  if (thread == nullptr || cq == nullptr) [[unlikely]] {
    return stamp_empty_poll(verb, handle, site, argument, false);
  }
  thread->count(verb);
  LaneUse(*thread, *cq, format::kPolls).add(format::kCount, 1);
  const int32_t remaining = load_relaxed(cq->polls_until_stamp);
  if (remaining <= 0) [[unlikely]] {
    return stamp_empty_poll(verb, handle, site, argument, true);
  }
  store_relaxed(cq->polls_until_stamp, remaining - 1);
}

[[gnu::cold]] void poll_failed(Verb verb, const void* handle, uint64_t site, int32_t argument, int result) {
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  thread->count(verb);
  if (const Object* cq = find_or_adopt(*thread, ObjectKind::Cq, handle)) {
    const VerbFailure failure = {
        .result = result, .errno_before = keep.value(), .errno_after = keep.value(), .site = site};
    record_bare_poll(*thread, verb, *cq, site, argument, &failure);
    report_verb_failure(*thread, verb, cq->id, failure);
  }
  leave_recorder(thread);
}

[[gnu::always_inline]] inline void place_success(const Thread& thread, Object& qp, const LaneUse& lane,
                                                 Completion& completion, bool is_receive, uint32_t byte_len) {
  completion.position = lane.advance(format::kCount, 1);
  if (!is_receive) return;
  lane.add(format::kBytes, byte_len);
  if (qp.srq != nullptr) LaneUse(thread, *qp.srq, format::kReceivesDone).add(format::kCount, 1);
}

/// Gives a completion its QP and its position, and counts it. Returns whether it is a failure worth reporting.
[[gnu::always_inline]] inline bool place(const Thread& thread, Object& cq, Object* qp, Completion& completion,
                                         uint32_t status, uint32_t opcode, uint32_t byte_len) {
  completion.injected = completion.reserved = 0;
  if (qp == nullptr) [[unlikely]] {
    completion.qp = completion.position = 0;
    LaneUse(thread, cq, format::kPolls).add(format::kUnattributed, 1);
    return status != IBV_WC_SUCCESS;
  }
  completion.qp = load_relaxed(qp->id);
  if (status != IBV_WC_SUCCESS) [[unlikely]] {
    const LaneUse lane(thread, *qp, format::kSendsDone);
    completion.position = lane.total(format::kCount);
    lane.add(format::kErrors, 1);
    return status != IBV_WC_WR_FLUSH_ERR || !load_relaxed(qp->is_drained);
  }
  const bool is_receive = (opcode & IBV_WC_RECV) != 0;
  place_success(thread, *qp, LaneUse(thread, *qp, is_receive ? format::kReceivesDone : format::kSendsDone), completion,
                is_receive, byte_len);
  return false;
}

[[gnu::always_inline]] inline Object* qp_numbered(const Object& cq, const ibv_context* context, uint32_t qp_num) {
  return qps_by_number.find(number_key(cq.context, context, qp_num));
}

[[gnu::noinline]] void record_completions(ibv_cq* handle, int num_entries, std::span<ibv_wc> all, uint64_t site) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return;
  }
  const uint64_t now = ticks();
  thread->count(Verb::PollCq);
  Object* cq = find_or_adopt(*thread, ObjectKind::Cq, handle);
  for (uint8_t flags = 0; cq != nullptr && !all.empty(); flags = format::kContinued) {
    const auto part = all.first(std::min(all.size(), kCompletionsPerRecord));
    all = all.subspan(part.size());
    const size_t size = part.size() * sizeof(Completion);
    if (part.size() > 2 && thread->chunk != nullptr && thread->cursor + size >= thread->limit)
      thread->prepare(size, now, site);
    format::Poll* poll = begin_poll(*thread, Verb::PollCq, flags, *cq, now, site, num_entries);
    auto* out = reinterpret_cast<Completion*>(poll != nullptr ? reinterpret_cast<std::byte*>(poll + 1)
                                                              : thread->scratch.data());
    Completion* failed = nullptr;
    for (ibv_wc& wc : part) {
      std::memcpy(out, &wc, sizeof wc);
      const bool is_news =
          place(*thread, *cq, qp_numbered(*cq, handle->context, wc.qp_num), *out, wc.status, wc.opcode, wc.byte_len);
      if (thread->injecting) out->injected = injection_mark(wc);
      // The first, unless it is a flush and a cause follows.
      if (is_news && (failed == nullptr || (failed->status == IBV_WC_WR_FLUSH_ERR && wc.status != failed->status)))
        failed = out;
      ++out;
    }
    if (poll != nullptr) thread->commit(out);
    if (failed != nullptr) [[unlikely]] {
      report_failed_completion(*thread, Verb::PollCq, handle->context, *failed, site);
    }
  }
  thread->injecting = false;
  leave_recorder(thread);
}

/// One successful completion, the usual answer to a latency-bound program, in a way that has no loop and calls
/// nothing. Returns false, having done nothing, if there is more to it.
[[gnu::always_inline]] inline bool record_plain_completion(const ibv_cq* handle, int num_entries, const ibv_wc& wc,
                                                           uint64_t site) {
  Thread* thread = idle_self;
  const Object* cq = find_object(ObjectKind::Cq, handle);
  if (thread == nullptr || cq == nullptr || wc.status != IBV_WC_SUCCESS) [[unlikely]] {
    return false;
  }
  Object* qp = qp_numbered(*cq, handle->context, wc.qp_num);
  const bool is_receive = (wc.opcode & IBV_WC_RECV) != 0;
  const format::LaneIndex index = is_receive ? format::kReceivesDone : format::kSendsDone;
  if (qp == nullptr || !owns(*thread, *qp, index)) [[unlikely]] {
    return false;
  }
  claim_thread();
  const uint64_t now = ticks();
  const bool is_ready = thread->is_ready(now, site);
  if (is_ready) [[likely]] {
    thread->count(Verb::PollCq);
    auto* poll =
        reinterpret_cast<format::Poll*>(thread->begin_ready(Verb::PollCq, format::kReturned, cq->id, now, site));
    poll->argument = num_entries;
    auto* out = reinterpret_cast<Completion*>(poll + 1);
    std::memcpy(out, &wc, sizeof wc);
    out->injected = out->reserved = 0;
    out->qp = load_relaxed(qp->id);
    place_success(*thread, *qp, LaneUse(*qp, index), *out, is_receive, wc.byte_len);
    thread->commit(poll, out + 1);
  }
  leave_recorder(thread);
  return is_ready;
}

/// Reads each field that the CQ was made with. After an error, only vendor_err and qp_num are defined.
[[gnu::always_inline]] inline uint32_t read_fields(ibv_cq_ex* cq, uint32_t wanted, Completion& out,
                                                   format::CompletionExtra& extra) {
  uint32_t present = 0;
  const auto read = [&](uint32_t field, auto* reader, const auto& store) {
    if ((wanted & field) == 0 || reader == nullptr) return;
    store(reader(cq));
    present |= field;
  };
  out = {};
  out.wr_id = cq->wr_id;
  out.status = cq->status;
  read(IBV_WC_EX_WITH_QP_NUM, cq->read_qp_num, [&](uint32_t value) { out.qp_num = value; });
  if (cq->read_vendor_err != nullptr) out.vendor_err = cq->read_vendor_err(cq);
  if (out.status != IBV_WC_SUCCESS) return present;
  if (cq->read_opcode != nullptr) out.opcode = cq->read_opcode(cq);
  if (cq->read_wc_flags != nullptr) out.wc_flags = cq->read_wc_flags(cq);
  read(IBV_WC_EX_WITH_BYTE_LEN, cq->read_byte_len, [&](uint32_t value) { out.byte_len = value; });
  read(IBV_WC_EX_WITH_IMM, cq->read_imm_data, [&](uint32_t value) { out.imm_data = value; });
  read(IBV_WC_EX_WITH_SRC_QP, cq->read_src_qp, [&](uint32_t value) { out.src_qp = value; });
  read(IBV_WC_EX_WITH_SLID, cq->read_slid, [&](uint32_t value) { out.slid = value; });
  read(IBV_WC_EX_WITH_SL, cq->read_sl, [&](uint8_t value) { out.sl = value; });
  read(IBV_WC_EX_WITH_DLID_PATH_BITS, cq->read_dlid_path_bits, [&](uint8_t value) { out.dlid_path_bits = value; });
  if ((wanted & ~IBV_WC_STANDARD_FLAGS) == 0) return present;

  extra = {};
  read(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, cq->read_completion_ts,
       [&](uint64_t value) { extra.completion_ts = value; });
  read(IBV_WC_EX_WITH_CVLAN, cq->read_cvlan, [&](uint16_t value) { extra.cvlan = value; });
  read(IBV_WC_EX_WITH_FLOW_TAG, cq->read_flow_tag, [&](uint32_t value) { extra.flow_tag = value; });
  read(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK, cq->read_completion_wallclock_ns,
       [&](uint64_t value) { extra.completion_wallclock_ns = value; });
  if ((wanted & IBV_WC_EX_WITH_TM_INFO) != 0 && cq->read_tm_info != nullptr) {
    ibv_wc_tm_info info{};
    cq->read_tm_info(cq, &info);
    extra.tm_tag = info.tag;
    extra.tm_priv = info.priv;
    present |= IBV_WC_EX_WITH_TM_INFO;
  }
  return present;
}

[[gnu::noinline]] void record_current(Verb verb, ibv_cq_ex* handle, uint64_t site) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return;
  }
  const uint64_t now = ticks();
  thread->count(verb);
  if (Object* cq = find_or_adopt(*thread, ObjectKind::Cq, handle)) [[likely]] {
    format::Poll* poll = begin_poll(*thread, verb, 0, *cq, now, site, 0);
    auto* out = reinterpret_cast<Completion*>(poll != nullptr ? reinterpret_cast<std::byte*>(poll + 1)
                                                              : thread->scratch.data());
    auto* extra = reinterpret_cast<format::CompletionExtra*>(out + 1);
    const uint32_t present = read_fields(handle, cq->wc_fields, *out, *extra);
    Object* qp =
        (present & IBV_WC_EX_WITH_QP_NUM) != 0 ? qp_numbered(*cq, handle->context, out->qp_num) : only_qp_of(*cq);
    const bool is_news = place(*thread, *cq, qp, *out, out->status, out->opcode, out->byte_len);
    out->injected = std::exchange(thread->injecting, false) ? 1 : 0;
    if (poll != nullptr) {
      poll->argument = static_cast<int32_t>(present);
      thread->commit((present & ~IBV_WC_STANDARD_FLAGS) != 0 ? extra + 1 : extra);
    }
    if (is_news) report_failed_completion(*thread, verb, handle->context, *out, site);
  }
  leave_recorder(thread);
}

}  // namespace

int poll_cq(ibv_cq* cq, int num_entries, ibv_wc* wc, Via via) {
  const int result = via.call<int>(cq, num_entries, wc);
  if (result == 0) {
    count_empty_poll(Verb::PollCq, cq, via.site, num_entries);
  } else if (result > 0 && result <= num_entries) {
    if (result != 1 || !record_plain_completion(cq, num_entries, *wc, via.site))
      record_completions(cq, num_entries, {wc, static_cast<size_t>(result)}, via.site);
  } else {
    // More than there was room for is the EOPNOTSUPP of a provider that cannot poll.
    poll_failed(Verb::PollCq, cq, via.site, num_entries, result);
  }
  return result;
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr, Via via) {
  const int result = via.call<int>(cq, attr);
  if (result == ENOENT) {
    count_empty_poll(Verb::StartPoll, cq, via.site, 0);
  } else if (result == 0) {
    record_current(Verb::StartPoll, cq, via.site);
  } else {
    poll_failed(Verb::StartPoll, cq, via.site, 0, result);
  }
  return result;
}

int next_poll(ibv_cq_ex* cq, Via via) {
  const int result = via.call<int>(cq);
  if (result == ENOENT) {
    count_empty_poll(Verb::NextPoll, cq, via.site, 0);
  } else if (result == 0) {
    record_current(Verb::NextPoll, cq, via.site);
  } else {
    poll_failed(Verb::NextPoll, cq, via.site, 0, result);
  }
  return result;
}

void end_poll(ibv_cq_ex* cq, Via via) {
  if (Thread* thread = enter_recorder()) [[likely]] {
    thread->count(Verb::EndPoll);
    const Object* object = find_object(ObjectKind::Cq, cq);
    format::Head* head = object != nullptr
                             ? thread->begin(Verb::EndPoll, format::kReturned, object->id, thread->last_ticks, via.site)
                             : nullptr;
    if (head != nullptr) thread->commit(head, head + 1);
    leave_recorder(thread);
  }
  via.call<void>(cq);
}

}  // namespace rdmatrace::record
