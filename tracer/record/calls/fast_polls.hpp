// The fast paths of a poll: for no completion, and for one that succeeded.
#pragma once

#include <cerrno>
#include <span>

#include "tracer/record/calls/fast_path.hpp"

namespace rdmatrace::record {

/// The record of a poll that gave one completion.
#pragma pack(push, 4)
struct OneCompletion {
  format::Poll poll;
  format::Completion completion;
};
#pragma pack(pop)

// The general paths, in polls.cpp.
void stamp_empty_poll(format::Verb verb, const void* handle, uint64_t site, int32_t argument, bool counted);
[[gnu::cold]] void poll_failed(format::Verb verb, const void* handle, uint64_t site, int32_t argument, int result);
void record_completions(ibv_cq* handle, int num_entries, std::span<ibv_wc> all, uint64_t site);
int after_no_completion(format::Verb verb, const ibv_cq_ex* handle, int result, uint64_t site);
void record_any_current(format::Verb verb, ibv_cq_ex* handle, uint64_t site);

/// It writes no record, so it need not claim the thread.
[[gnu::always_inline]] inline void count_empty_poll(format::Verb verb, const void* handle, uint64_t site,
                                                    int32_t argument) {
  Thread* thread = idle_thread();
  Queue* cq = find_queue(handle);
  if (thread == nullptr || cq == nullptr) [[unlikely]] {
    return stamp_empty_poll(verb, handle, site, argument, false);
  }
  thread->count(verb);
  thread->untimed_left = 0;  // A completion that was waited for is timed, even in a flood.
  LaneUse(*thread, *cq, format::kPolls).add(format::kCount, 1);
  const int32_t remaining = load_relaxed(cq->polls_until_stamp);
  if (remaining <= 0) [[unlikely]] {
    return stamp_empty_poll(verb, handle, site, argument, true);
  }
  store_relaxed(cq->polls_until_stamp, remaining - 1);
}

[[gnu::always_inline]] inline void place_success(const Thread& thread, Queue& qp, const LaneUse& lane,
                                                 format::Completion& completion, bool is_receive, uint32_t byte_len) {
  completion.position = lane.advance(format::kCount, 1);
  if (!is_receive) return;
  lane.add(format::kBytes, byte_len);
  if (qp.srq != nullptr) LaneUse(thread, *qp.srq, format::kReceivesDone).add(format::kCount, 1);
}

template <bool IsReceive>
constexpr format::LaneIndex kDoneLane = IsReceive ? format::kReceivesDone : format::kSendsDone;

/// Whether a successful completion of this QP can take a fast path.
template <bool InFlood, bool IsReceive>
[[gnu::always_inline]] inline bool is_plain(const Thread& thread, const Queue* qp) {
  return qp != nullptr && is_own<InFlood>(thread, *qp, kDoneLane<IsReceive>) &&
         (!InFlood || !IsReceive || qp->srq == nullptr || !needs_times(*qp->srq));
}

/// Gives the thread's last record its time, and leaves the recorder.
[[gnu::noinline]] inline void stamp_and_leave(Thread& thread, format::Head& head) {
  thread.stamp(head);
  leave_recorder(&thread);
}

/// Counts and publishes a completion whose other fields are written, and leaves the recorder.
template <bool InFlood, bool IsReceive>
[[gnu::always_inline]] inline void finish_one(Thread& thread, Queue& qp, OneCompletion& record, uint32_t byte_len,
                                              const void* open_handle) {
  record.completion.qp = load_relaxed(qp.id);
  place_success(thread, qp, LaneUse(qp, kDoneLane<IsReceive>, InFlood), record.completion, IsReceive, byte_len);
  thread.publish(&record, sizeof record, open_handle);
  if (InFlood && is_due_for_stamp(thread)) [[unlikely]] {
    return stamp_and_leave(thread, record.poll.head);
  }
  leave_recorder(&thread);
}

/// Records one successful completion, which is what a latency-bound program usually gets.
template <bool InFlood, bool IsReceive>
[[gnu::always_inline]] inline void record_one(Thread& thread, ibv_cq* handle, int num_entries, ibv_wc& wc,
                                              uint64_t site) {
  Queue* qp = find_qp_of<IsReceive>(handle, handle->context, wc.qp_num);
  auto* record =
      is_plain<InFlood, IsReceive>(thread, qp)
          ? try_begin<InFlood, OneCompletion>(thread, format::Verb::PollCq, format::type_of(format::Verb::PollCq),
                                              format::kReturned, qp->cq_ids[IsReceive], site)
          : nullptr;
  if (record == nullptr) [[unlikely]] {
    return record_completions(handle, num_entries, {&wc, 1}, site);
  }
  record->poll.argument = num_entries;
  // Telling the compiler what the caller tested lets it drop the branches for the other queue.
  const uint32_t opcode = wc.opcode;
  if (api::is_receive(opcode) != IsReceive) __builtin_unreachable();
  api::copy_defined_fields(record->completion, wc, qp->receiver, IBV_WC_SUCCESS, opcode);
  finish_one<InFlood, IsReceive>(thread, *qp, *record, IsReceive ? wc.byte_len : 0, nullptr);
}

template <bool InFlood>
[[gnu::always_inline]] inline void record_one(Thread* thread, ibv_cq* handle, int num_entries, ibv_wc& wc,
                                              uint64_t site) {
  if (thread == nullptr || wc.status != IBV_WC_SUCCESS) [[unlikely]] {
    return record_completions(handle, num_entries, {&wc, 1}, site);
  }
  if (api::is_receive(wc.opcode)) return record_one<InFlood, true>(*thread, handle, num_entries, wc, site);
  record_one<InFlood, false>(*thread, handle, num_entries, wc, site);
}

/// Whether an extended CQ that was made with these fields can take the fast path. It needs qp_num, and reads no fields
/// but the usual ones.
inline bool has_plain_fields(const ibv_cq_ex& cq, uint32_t fields) {
  const auto without = [&](uint32_t field, auto reader) { return reader != nullptr ? ~field : ~0U; };
  return cq.read_opcode != nullptr && cq.read_wc_flags != nullptr && (fields & IBV_WC_EX_WITH_QP_NUM) != 0 &&
         (fields & without(IBV_WC_EX_WITH_BYTE_LEN, cq.read_byte_len) & without(IBV_WC_EX_WITH_IMM, cq.read_imm_data) &
          without(IBV_WC_EX_WITH_QP_NUM, cq.read_qp_num)) == 0;
}

/// Records the current completion of such a CQ, as record_any_current() would.
template <format::Verb Call, bool InFlood, bool IsReceive>
[[gnu::always_inline]] inline void record_current(Thread& thread, ibv_cq_ex* handle, uint32_t opcode, uint32_t qp_num,
                                                  uint64_t site) {
  Queue* qp = find_qp_of<IsReceive>(handle, handle->context, qp_num);
  auto* record = is_plain<InFlood, IsReceive>(thread, qp) && !(IsReceive && qp->receiver.takes_datagrams)
                     ? try_begin<InFlood, OneCompletion>(thread, Call, format::type_of(Call), format::kReturned,
                                                         qp->cq_ids[IsReceive], site)
                     : nullptr;
  if (record == nullptr) [[unlikely]] {
    return record_any_current(Call, handle, site);
  }
  const uint32_t fields = qp->cq_fields[IsReceive];
  record->poll.argument = static_cast<int32_t>(fields);
  format::Completion& out = record->completion;
  out.wr_id = handle->wr_id;
  api::start_success(out, opcode, qp_num);
  if (api::has_byte_len(opcode) && (fields & IBV_WC_EX_WITH_BYTE_LEN) != 0)
    out.byte_len = handle->read_byte_len(handle);
  if (IsReceive) {
    out.wc_flags = handle->read_wc_flags(handle) & ~IBV_WC_GRH;
    if (api::has_imm_data(opcode, out.wc_flags) && (fields & IBV_WC_EX_WITH_IMM) != 0)
      out.imm_data = handle->read_imm_data(handle);
  }
  finish_one<InFlood, IsReceive>(thread, *qp, *record, IsReceive ? out.byte_len : 0, handle);
}

template <format::Verb Call, bool IsReceive>
[[gnu::always_inline]] inline void record_current(ibv_cq_ex* handle, uint32_t opcode, uint32_t qp_num, uint64_t site) {
  if (Thread* thread = flooding_thread())
    return record_current<Call, true, IsReceive>(*thread, handle, opcode, qp_num, site);
  if (Thread* thread = timing_thread()) [[likely]] {
    return record_current<Call, false, IsReceive>(*thread, handle, opcode, qp_num, site);
  }
  record_any_current(Call, handle, site);
}

/// For the completions that may have more fields to read. That keeps the path of sends and writes free of calls.
template <format::Verb Call>
[[gnu::noinline]] void record_other_current(ibv_cq_ex* handle, uint32_t opcode, uint32_t qp_num, uint64_t site) {
  if (api::is_receive(opcode)) return record_current<Call, true>(handle, opcode, qp_num, site);
  record_current<Call, false>(handle, opcode, qp_num, site);
}

template <format::Verb Call, bool HasPlainFields>
[[gnu::always_inline]] inline int after_extended_poll(ibv_cq_ex* cq, int result, uint64_t site) {
  if (result != 0) [[unlikely]] {
    return after_no_completion(Call, cq, result, site);
  }
  if (!HasPlainFields || cq->status != IBV_WC_SUCCESS) [[unlikely]] {
    record_any_current(Call, cq, site);
    return 0;
  }
  const uint32_t opcode = cq->read_opcode(cq);
  const uint32_t qp_num = cq->read_qp_num(cq);
  if (opcode > IBV_WC_RDMA_WRITE) [[unlikely]] {
    record_other_current<Call>(cq, opcode, qp_num, site);
  } else {
    static_assert(!api::has_byte_len(IBV_WC_SEND) && !api::has_byte_len(IBV_WC_RDMA_WRITE));
    record_current<Call, false>(cq, opcode, qp_num, site);
  }
  return 0;
}

[[gnu::always_inline]] inline int fast_poll_cq(ibv_cq* cq, int num_entries, ibv_wc* wc, Via via) {
  const int result = via.call<int>(cq, num_entries, wc);
  if (result == 0) [[likely]] {
    count_empty_poll(format::Verb::PollCq, cq, via.site, num_entries);
  } else if (result == 1 && num_entries > 0) [[likely]] {
    if (Thread* thread = flooding_thread()) {
      record_one<true>(thread, cq, num_entries, *wc, via.site);
    } else {
      record_one<false>(timing_thread(), cq, num_entries, *wc, via.site);
    }
    return 1;
  } else if (result > 0 && result <= num_entries) {
    record_completions(cq, num_entries, {wc, static_cast<size_t>(result)}, via.site);
  } else {
    // More than there was room for is the EOPNOTSUPP of a provider that cannot poll.
    poll_failed(format::Verb::PollCq, cq, via.site, num_entries, result);
  }
  return result;
}

template <bool HasPlainFields>
[[gnu::always_inline]] inline int fast_start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr, Via via) {
  return after_extended_poll<format::Verb::StartPoll, HasPlainFields>(cq, via.call<int>(cq, attr), via.site);
}

template <bool HasPlainFields>
[[gnu::always_inline]] inline int fast_next_poll(ibv_cq_ex* cq, Via via) {
  return after_extended_poll<format::Verb::NextPoll, HasPlainFields>(cq, via.call<int>(cq), via.site);
}

[[gnu::always_inline]] inline bool try_end_poll(ibv_cq_ex* cq) {
  const auto [thread, record, unused] = open_record_of<OneCompletion>(cq);
  if (thread == nullptr || thread->owes_counters_of != nullptr) [[unlikely]] {
    return false;
  }
  thread->count_in_slot(format::Verb::EndPoll);
  thread->open_handle = nullptr;
  record->poll.head.flags |= format::kEndsPoll;
  return true;
}

}  // namespace rdmatrace::record
