// The fast paths of the ibv_wr_* calls, which fill in one BuiltRecord for each request.
//
// The try_ functions come first in their hooks, which then need no frame pointer to find the call's site. Each returns
// false, having done nothing, if the call needs its general path.
#pragma once

#include "tracer/record/calls/sends.hpp"

namespace rdmatrace::record {

/// Where the hook returns to.
[[gnu::always_inline]] inline uint64_t return_site() {
  return reinterpret_cast<uintptr_t>(__builtin_return_address(0));
}

/// A record's `types`, which are read and written as one word so that one load checks them all.
[[gnu::always_inline]] inline uint32_t& steps_of(format::BuiltRecord& record) {
  return reinterpret_cast<uint32_t&>(record.types);
}

constexpr uint32_t step_bits(format::BuiltRecord::Step step, uint8_t type) { return uint32_t{type} << 8 * step; }

/// Publishes a BuiltRecord whose head is written, and leaves it open. Its post has the head's site until it gets its
/// own.
[[gnu::always_inline]] inline void open_record(Thread& thread, format::BuiltRecord& record, const ibv_qp_ex* handle,
                                               uint8_t start_type) {
  static_assert(offsetof(format::BuiltRecord, post_site) == offsetof(format::BuiltRecord, types) + sizeof(uint32_t));
  reinterpret_cast<UnalignedWord&>(record.types) = start_type | uint64_t{record.post.head.site} << 32;
  thread.publish(&record, sizeof record, handle);
}

/// Counts a step, and publishes what it has put into the record, which had `steps` before.
template <format::Verb Call, format::BuiltRecord::Step Step>
[[gnu::always_inline]] inline void finish_step(const Thread& thread, format::BuiltRecord& record, uint32_t steps) {
  thread.count_in_slot(Call);
  store_release(steps_of(record), steps | step_bits(Step, format::type_of(Call)));
}

template <bool InFlood>
[[gnu::always_inline]] inline bool start_batch(Thread& thread, ibv_qp_ex* handle, uint64_t site) {
  Queue* qp = find_queue(handle);
  if (qp == nullptr || (InFlood && !owns_alone(thread, *qp, format::kSends))) [[unlikely]] {
    return false;
  }
  if (!InFlood) {
    // The later steps would each wait for one of these, if the caches are cold.
    __builtin_prefetch(&qp->owners);
    __builtin_prefetch(&qp->batch, 1);
    __builtin_prefetch(&qp->slot->accepted, 1);
    __builtin_prefetch(&qp->slot->lanes[format::kSends], 1);
  }
  auto* record =
      try_begin<InFlood, format::BuiltRecord>(thread, format::Verb::WrStart, format::kBuiltRecord, 0, qp->id, site);
  if (record == nullptr) [[unlikely]] {
    return false;
  }
  thread.open_queue = qp;
  if (InFlood) {
    thread.start_site = site;
    thread.start_offset = site - thread.base_site;
  }
  open_record(thread, *record, handle, format::type_of(format::Verb::WrStart));
  leave_recorder(&thread);
  return true;
}

/// For a flood whose batch has the QP and the site of the one before, so that neither has to be looked for.
[[gnu::always_inline]] inline bool repeat_start(Thread& thread, ibv_qp_ex* qp, uint64_t site) {
  claim_thread();
  if (site != thread.start_site || load_relaxed(thread.open_queue->by_address.key) != reinterpret_cast<uintptr_t>(qp) ||
      thread.cursor >= thread.limit) [[unlikely]] {
    leave_recorder(&thread);
    return false;
  }
  auto& record = *reinterpret_cast<format::BuiltRecord*>(thread.cursor);
  static_assert(offsetof(Thread, start_offset) == offsetof(Thread, last_offset) + sizeof(uint32_t));
  put_head(record, format::kBuiltRecord, format::kUntimed, thread.open_queue->id,
           reinterpret_cast<const UnalignedWord&>(thread.last_offset));
  open_record(thread, record, qp, format::type_of(format::Verb::WrStart));
  thread.count_in_slot(format::Verb::WrStart);
  leave_recorder(&thread);
  return true;
}

[[gnu::always_inline]] inline bool try_wr_start(ibv_qp_ex* qp) {
  if (Thread* thread = flooding_thread()) return repeat_start(*thread, qp, return_site());
  Thread* thread = timing_thread();
  return thread != nullptr && !may_return_to_wrapper(__builtin_return_address(0)) &&
         start_batch<false>(*thread, qp, return_site());
}

[[gnu::always_inline]] inline void fast_wr_start(ibv_qp_ex* qp, Via via) {
  Thread* flooding = flooding_thread();
  Thread* timing = timing_thread();
  const bool is_recorded = flooding != nullptr ? start_batch<true>(*flooding, qp, via.site)
                                               : timing != nullptr && start_batch<false>(*timing, qp, via.site);
  is_recorded ? via.call<void>(qp) : wr_start(qp, via);
}

template <format::Verb Call, int Opcode>
[[gnu::always_inline]] inline void fill_request(const Thread& thread, Queue& qp, format::BuiltRecord& record,
                                                uint32_t steps, const ibv_qp_ex* handle, uint32_t rkey,
                                                uint64_t remote_addr, uint32_t imm_data) {
  record.send.wr_id = handle->wr_id;
  record.send.remote = remote_addr;
  static_assert(offsetof(format::Send, imm_data) == offsetof(format::Send, key) + sizeof rkey);
  reinterpret_cast<UnalignedWord&>(record.send.key) = rkey | uint64_t{imm_data} << 32;
  const unsigned flags = handle->wr_flags;
  put_last_word(record.send, Opcode, flags, 0);
  qp.batch.add(flags | qp.implied_flags, OpcodeTraits(Opcode).messages());
  finish_step<Call, format::BuiltRecord::kRequest>(thread, record, steps);
}

template <format::Verb Call, int Opcode>
[[gnu::always_inline]] inline bool try_request(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, uint32_t imm_data) {
  using format::BuiltRecord;
  auto [thread, record, queue] = open_record_of<BuiltRecord>(qp);
  if (thread == nullptr) [[unlikely]] {
    return false;
  }
  uint32_t steps = steps_of(*record);
  const bool has_request = steps >= step_bits(BuiltRecord::kRequest, 1);
  if (__builtin_expect_with_probability(static_cast<long>(has_request), 1, 0.3) != 0) {
    steps = 0;
    claim_thread();
    const bool has_room = thread->open_handle == qp && thread->cursor < thread->limit;
    if (has_room) [[likely]] {
      record[1].post.head = record->post.head;
      open_record(*thread, *++record, qp, 0);
    }
    leave_recorder(thread);
    if (!has_room) [[unlikely]] {
      return false;
    }
  }
  fill_request<Call, Opcode>(*thread, *queue, *record, steps, qp, rkey, remote_addr, imm_data);
  return true;
}

template <format::Verb Call>
[[gnu::always_inline]] inline bool try_buffer(const ibv_qp_ex* qp, const format::Sge& sge) {
  using format::BuiltRecord;
  const auto [thread, record, queue] = open_record_of<BuiltRecord>(qp);
  const uint32_t steps = thread != nullptr ? steps_of(*record) : 0;
  const bool awaits_buffer = steps >= step_bits(BuiltRecord::kRequest, 1) && steps < step_bits(BuiltRecord::kBuffer, 1);
  if (!awaits_buffer) [[unlikely]] {
    return false;
  }
  record->sge.addr = sge.addr;
  record->sge.length = sge.length;
  record->sge.lkey = sge.lkey;
  queue->batch.bytes += sge.length;
  finish_step<Call, BuiltRecord::kBuffer>(*thread, *record, steps);
  return true;
}

inline format::Sge inline_sge(const void* addr, size_t length) {
  return {reinterpret_cast<uintptr_t>(addr), static_cast<uint32_t>(std::min<size_t>(length, UINT32_MAX)), 0};
}

[[gnu::always_inline]] inline bool try_wr_rdma_read(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr) {
  return try_request<format::Verb::WrRdmaRead, IBV_WR_RDMA_READ>(qp, rkey, remote_addr, 0);
}
[[gnu::always_inline]] inline bool try_wr_rdma_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr) {
  return try_request<format::Verb::WrRdmaWrite, IBV_WR_RDMA_WRITE>(qp, rkey, remote_addr, 0);
}
[[gnu::always_inline]] inline bool try_wr_rdma_write_imm(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr,
                                                         __be32 imm_data) {
  return try_request<format::Verb::WrRdmaWriteImm, IBV_WR_RDMA_WRITE_WITH_IMM>(qp, rkey, remote_addr, imm_data);
}
[[gnu::always_inline]] inline bool try_wr_send(ibv_qp_ex* qp) {
  return try_request<format::Verb::WrSend, IBV_WR_SEND>(qp, 0, 0, 0);
}
[[gnu::always_inline]] inline bool try_wr_send_imm(ibv_qp_ex* qp, __be32 imm_data) {
  return try_request<format::Verb::WrSendImm, IBV_WR_SEND_WITH_IMM>(qp, 0, 0, imm_data);
}
[[gnu::always_inline]] inline bool try_wr_set_sge(ibv_qp_ex* qp, uint32_t lkey, uint64_t addr, uint32_t length) {
  return try_buffer<format::Verb::WrSetSge>(qp, {addr, length, lkey});
}
[[gnu::always_inline]] inline bool try_wr_set_inline_data(ibv_qp_ex* qp, void* addr, size_t length) {
  return try_buffer<format::Verb::WrSetInlineData>(qp, inline_sge(addr, length));
}

[[gnu::always_inline]] inline Batch take_batch(Queue& qp) {
  // One by one, since a wider load would have to wait for the narrow stores of the steps just before.
  const Batch batch = {load_relaxed(qp.batch.counts), load_relaxed(qp.batch.bytes)};
  using Pair [[gnu::vector_size(sizeof(Batch)), gnu::aligned(alignof(Batch))]] = uint64_t;
  reinterpret_cast<volatile Pair&>(qp.batch) = Pair{};  // In one store.
  return batch;
}

/// count_accepted() for the send lane's owner after a batch. The provider let no other post at the QP meanwhile, so the
/// lane holds nothing that may yet be refused.
[[gnu::always_inline]] inline void accept_own_sends(format::QueueSlot& slot) {
  store_relaxed(slot.accepted.own[0], load_relaxed(slot.lanes[format::kSends].own[format::kCount]));
  store_relaxed(slot.accepted.own[1], load_relaxed(slot.lanes[format::kSends].own[format::kBytes]));
}

/// A `site` of 0 stands for that of the open post.
[[gnu::cold]] void complete_failed(Queue& qp, const Batch& batch, int result, uint64_t site);

/// Posts the batch that ends with the thread's open record, and sets `result` to the provider's. In a flood `via` has
/// no site, and the post gets that of ibv_wr_start.
template <bool InFlood>
[[gnu::always_inline]] inline bool complete_in_record(ibv_qp_ex* handle, Via via, int& result) {
  constexpr Needs kMode = InFlood ? Needs::Flood : Needs::Timing;
  const auto [thread, record, queue] = open_record_of<format::BuiltRecord, kMode>(handle);
  if (thread == nullptr || !owns_alone(*thread, *queue, format::kSends) || (!InFlood && !thread->reaches(via.site)))
      [[unlikely]] {
    return false;
  }
  Queue& qp = *queue;
  if (!InFlood) record->post_site = via.site - thread->base_site;
  thread->open_handle = nullptr;
  Batch batch = take_batch(qp);
  const LaneUse lane(qp, format::kSends, true);
  // What programs post at the highest rates leaves two of the four counters alone.
  if (InFlood && batch.is_one_unsignalled_access()) [[likely]] {
    lane.place(record->post, {1, 0, 0, batch.bytes});
  } else {
    lane.place(record->post, batch.sums());
  }
  asm("" : "+m"(batch));  // Only a failure needs it again, so it should take up no registers during the call.
  thread->count_in_slot(format::Verb::WrComplete);
  store_release(record->types[format::BuiltRecord::kPost], format::type_of(format::Verb::WrComplete));
  thread->open_post = &record->post.head;
  thread->errno_before_post = *thread->errno_location;

  result = via.call<int>(handle);
  if (result != 0) [[unlikely]] {
    complete_failed(qp, batch, result, via.site);
    return true;
  }
  accept_own_sends(*qp.slot);
  InFlood ? close_untimed_post(*thread) : close_post(*thread);
  result = 0;
  return true;
}

[[gnu::always_inline]] inline bool try_wr_complete(ibv_qp_ex* qp, int (*provider)(ibv_qp_ex*), int& result) {
  void* real = reinterpret_cast<void*>(provider);
  if (complete_in_record<true>(qp, {real, 0}, result)) [[likely]] {
    return true;
  }
  return !may_return_to_wrapper(__builtin_return_address(0)) &&
         complete_in_record<false>(qp, {real, return_site()}, result);
}

[[gnu::always_inline]] inline int fast_wr_complete(ibv_qp_ex* qp, Via via) {
  int result = 0;
  return complete_in_record<false>(qp, via, result) ? result : wr_complete(qp, via);
}

}  // namespace rdmatrace::record
