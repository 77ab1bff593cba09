// The ibv_wr_* calls. From ibv_wr_start to ibv_wr_complete the provider lets one thread at a QP, so its batch needs
// no atomics. Only ibv_wr_start reads the clock or, in a flood, ibv_wr_complete.
//
// The usual calls fill in one BuiltRecord for each request. A rare call, or one that comes after some other record, has
// a record of its own.
#include <algorithm>

#include "tracer/record/calls/failures.hpp"
#include "tracer/record/calls/fast_builders.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {
namespace {

using format::BuiltRecord;
using format::Send;
using format::SendExtra;
using format::Verb;

/// The time of a call with a record of its own, which cannot be stamped later, and so ends a flood.
uint64_t time_of_step(Thread& thread, Verb verb) {
  if (thread.is_in_flood()) thread.end_flood(ticks());
  return verb == Verb::WrStart ? ticks() : thread.last_ticks;
}

/// Calls fill(thread, qp, at), which writes what follows the head and returns its end. `fill` also adds the call to
/// the QP's batch, so it is called even when there is no chunk to write to.
template <class Fill>
[[gnu::always_inline]] inline void record_step(Verb verb, ibv_qp_ex* handle, uint64_t site, size_t size,
                                               const Fill& fill) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return;
  }
  thread->count(verb);
  if (Queue* qp = find_or_adopt_queue(*thread, ObjectKind::Qp, handle)) [[likely]] {
    const uint64_t now = time_of_step(*thread, verb);
    if (size > kShortRecord / 2 && thread->chunk != nullptr) thread->prepare(size, now, site);
    if (format::Head* head = thread->begin(format::type_of(verb), format::kReturned, qp->id, now, site)) [[likely]] {
      thread->commit(fill(*thread, *qp, reinterpret_cast<std::byte*>(head + 1)));
    } else {
      fill(*thread, *qp, thread->scratch.data());
    }
  }
  leave_recorder(thread);
}

template <class T>
std::byte* put(std::byte* at, const T& value) {
  *reinterpret_cast<T*>(at) = value;
  return at + sizeof value;
}

/// `send` has what the call's own arguments say.
[[gnu::always_inline]] inline std::byte* put_request(Queue& qp, std::byte* at, const ibv_qp_ex* handle, int opcode,
                                                     Send send, const SendExtra* extra = nullptr) {
  const unsigned flags = handle->wr_flags;
  send.wr_id = handle->wr_id;
  send.opcode = opcode;
  send.send_flags = (flags & ~format::kHasExtra) | (extra != nullptr ? format::kHasExtra : 0);
  qp.batch.add(flags | qp.implied_flags, OpcodeTraits(opcode).messages());
  at = put(at, send);
  return extra != nullptr ? put(at, *extra) : at;
}

[[gnu::always_inline]] inline void record_request(Verb verb, ibv_qp_ex* handle, uint64_t site, int opcode, Send send,
                                                  const SendExtra* extra = nullptr) {
  record_step(verb, handle, site, 0, [&](const Thread&, Queue& qp, std::byte* at) {
    return put_request(qp, at, handle, opcode, send, extra);
  });
}

constexpr Send send_with(uint64_t remote_addr, uint32_t rkey, uint32_t imm_data = 0) {
  return {0, remote_addr, rkey, imm_data, 0, 0, 0};
}

format::Sge as_sge(const ibv_sge& sge) { return {sge.addr, sge.length, sge.lkey}; }
format::Sge as_sge(const ibv_data_buf& buffer) { return inline_sge(buffer.addr, buffer.length); }

[[gnu::always_inline]] inline std::byte* put_buffer(Queue& qp, std::byte* at, const format::Sge& sge) {
  qp.batch.bytes += sge.length;
  return put(at, sge);
}

/// Opens a BuiltRecord for ibv_wr_start, or for a request that follows no open one, and returns the claimed thread.
/// Null if the call needs a record of its own.
[[gnu::noinline]] Thread* open_any_record(Verb verb, ibv_qp_ex* handle, uint64_t site) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) return nullptr;
  Queue* qp = thread->chunk != nullptr && thread->shared_counts == nullptr ? find_queue(handle) : nullptr;
  const bool is_start = verb == Verb::WrStart;
  const uint64_t now = is_start || thread->is_in_flood() ? read_clock_for(*thread, qp) : thread->last_ticks;
  format::Head* head = qp != nullptr ? thread->begin(format::kBuiltRecord, 0, qp->id, now, site) : nullptr;
  if (head == nullptr) {
    leave_recorder(thread);
    return nullptr;
  }
  thread->open_queue = qp;
  head->size = sizeof(BuiltRecord);
  open_record(*thread, *reinterpret_cast<BuiltRecord*>(head), handle, is_start ? format::type_of(verb) : 0);
  return thread;
}

/// Records a usual call that begins a request, where try_request() could not.
template <Verb Call, int Opcode>
void record_usual_request(ibv_qp_ex* handle, uint64_t site, uint32_t rkey, uint64_t remote_addr, uint32_t imm_data) {
  if (Thread* thread = open_any_record(Call, handle, site)) {
    fill_request<Call, Opcode>(*thread, *thread->open_queue, reinterpret_cast<BuiltRecord*>(thread->cursor)[-1], 0,
                               handle, rkey, remote_addr, imm_data);
    leave_recorder(thread);
  } else {
    record_request(Call, handle, site, Opcode, send_with(remote_addr, rkey, imm_data));
  }
}

void record_buffer(Verb verb, ibv_qp_ex* handle, uint64_t site, const format::Sge& sge) {
  record_step(verb, handle, site, 0, [&](const Thread&, Queue& qp, std::byte* at) { return put_buffer(qp, at, sge); });
}

/// A provider refuses a list that is too long without reading all of it, so the array may be shorter than it claims.
template <class Entry>
void record_list(Verb verb, ibv_qp_ex* handle, uint64_t site, const Entry* list, size_t claimed) {
  const std::span entries(list, list != nullptr ? std::min<size_t>(claimed, kMaxSges) : 0);
  record_step(verb, handle, site, entries.size() * sizeof(format::Sge), [&](const Thread&, Queue& qp, std::byte* at) {
    // Inline buffers are limited only by their total length.
    const size_t most = std::is_same_v<Entry, ibv_sge> ? qp.max_sge[format::kSends] : kMaxSges;
    if (claimed > most && !(may_make_system_calls() && is_readable(list, entries.size_bytes()))) [[unlikely]] {
      return at;
    }
    for (const Entry& entry : entries) {
      if (!try_read(&entry)) break;
      at = put_buffer(qp, at, as_sge(entry));
    }
    return at;
  });
}

}  // namespace

void wr_start(ibv_qp_ex* qp, Via via) {
  if (Thread* thread = open_any_record(Verb::WrStart, qp, via.site)) {
    thread->count(Verb::WrStart);
    leave_recorder(thread);
  } else {
    record_step(Verb::WrStart, qp, via.site, 0, [](const Thread&, Queue&, std::byte* at) { return at; });
  }
  via.call<void>(qp);
}

void wr_abort(ibv_qp_ex* qp, Via via) {
  record_step(Verb::WrAbort, qp, via.site, 0, [](const Thread&, Queue& object, std::byte* at) {
    object.batch = {};
    return at;
  });
  via.call<void>(qp);
}

int wr_complete(ibv_qp_ex* handle, Via via) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return via.call<int>(handle);
  }
  thread->count(Verb::WrComplete);
  Queue* qp = find_or_adopt_queue(*thread, ObjectKind::Qp, handle);
  if (qp == nullptr) [[unlikely]] {
    leave_recorder(thread);
    return via.call<int>(handle);
  }
  const LaneUse lane = lane_for_post(*thread, *qp, format::kSends);
  format::Head* head =
      thread->begin(format::type_of(Verb::WrComplete), 0, qp->id, time_of_step(*thread, Verb::WrComplete), via.site);
  const Batch batch = take_batch(*qp);
  if (head != nullptr) [[likely]] {
    auto* post = reinterpret_cast<format::Post*>(head);
    lane.place(*post, batch.sums());
    thread->commit(post + 1);
  } else {
    lane.add(batch.sums());
  }
  thread->open_post = head;
  thread->errno_before_post = *thread->errno_location;
  leave_recorder(thread);

  const int result = via.call<int>(handle);
  if (result != 0) [[unlikely]] {
    complete_failed(*qp, batch, result, via.site);
    return result;
  }
  count_accepted(*qp, {batch.requests(), batch.bytes}, owns(*thread, *qp, format::kSends));
  close_post(*thread);
  return 0;
}

void complete_failed(Queue& qp, const Batch& batch, int result, uint64_t site) {
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  LaneUse(*thread, qp, format::kSends).take_back(batch.sums());
  if (site == 0 && thread->open_post != nullptr) site = thread->base_site + thread->open_post->site;
  const VerbFailure failure = {.result = result,
                               .errno_before = thread->errno_before_post,
                               .errno_after = keep.value(),
                               .site = site,
                               .rejected = batch.requests()};
  record_post_failure(*thread, Verb::WrComplete, qp, format::kSends, failure);
  leave_recorder(thread);
}

void wr_atomic_cmp_swp(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, uint64_t compare, uint64_t swap, Via via) {
  const SendExtra extra = {compare, swap, 0, 0, 0};
  record_request(Verb::WrAtomicCmpSwp, qp, via.site, IBV_WR_ATOMIC_CMP_AND_SWP, send_with(remote_addr, rkey), &extra);
  via.call<void>(qp, rkey, remote_addr, compare, swap);
}

void wr_atomic_fetch_add(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, uint64_t add, Via via) {
  const SendExtra extra = {add, 0, 0, 0, 0};
  record_request(Verb::WrAtomicFetchAdd, qp, via.site, IBV_WR_ATOMIC_FETCH_AND_ADD, send_with(remote_addr, rkey),
                 &extra);
  via.call<void>(qp, rkey, remote_addr, add);
}

void wr_atomic_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, const void* atomic_wr, Via via) {
  record_request(Verb::WrAtomicWrite, qp, via.site, api::newer::IBV_WR_ATOMIC_WRITE, send_with(remote_addr, rkey));
  via.call<void>(qp, rkey, remote_addr, atomic_wr);
}

void wr_bind_mw(ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* bind_info, Via via) {
  Send send{};
  SendExtra extra{};
  if (Thread* thread = enter_recorder()) {
    if (bind_info != nullptr && try_read(bind_info)) describe_bind(*thread, mw, rkey, *bind_info, send, extra);
    leave_recorder(thread);
  }
  record_request(Verb::WrBindMw, qp, via.site, IBV_WR_BIND_MW, send, &extra);
  via.call<void>(qp, mw, rkey, bind_info);
}

void wr_flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, size_t len, uint8_t type, uint8_t level, Via via) {
  const SendExtra extra = {len, type | uint64_t{level} << 8, 0, 0, 0};
  record_request(Verb::WrFlush, qp, via.site, api::newer::IBV_WR_FLUSH, send_with(remote_addr, rkey), &extra);
  via.call<void>(qp, rkey, remote_addr, len, type, level);
}

void wr_local_inv(ibv_qp_ex* qp, uint32_t invalidate_rkey, Via via) {
  record_request(Verb::WrLocalInv, qp, via.site, IBV_WR_LOCAL_INV, send_with(0, 0, invalidate_rkey));
  via.call<void>(qp, invalidate_rkey);
}

void wr_rdma_read(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, Via via) {
  record_usual_request<Verb::WrRdmaRead, IBV_WR_RDMA_READ>(qp, via.site, rkey, remote_addr, 0);
  via.call<void>(qp, rkey, remote_addr);
}

void wr_rdma_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, Via via) {
  record_usual_request<Verb::WrRdmaWrite, IBV_WR_RDMA_WRITE>(qp, via.site, rkey, remote_addr, 0);
  via.call<void>(qp, rkey, remote_addr);
}

void wr_rdma_write_imm(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, __be32 imm_data, Via via) {
  record_usual_request<Verb::WrRdmaWriteImm, IBV_WR_RDMA_WRITE_WITH_IMM>(qp, via.site, rkey, remote_addr, imm_data);
  via.call<void>(qp, rkey, remote_addr, imm_data);
}

void wr_send(ibv_qp_ex* qp, Via via) {
  record_usual_request<Verb::WrSend, IBV_WR_SEND>(qp, via.site, 0, 0, 0);
  via.call<void>(qp);
}

void wr_send_imm(ibv_qp_ex* qp, __be32 imm_data, Via via) {
  record_usual_request<Verb::WrSendImm, IBV_WR_SEND_WITH_IMM>(qp, via.site, 0, 0, imm_data);
  via.call<void>(qp, imm_data);
}

void wr_send_inv(ibv_qp_ex* qp, uint32_t invalidate_rkey, Via via) {
  record_request(Verb::WrSendInv, qp, via.site, IBV_WR_SEND_WITH_INV, send_with(0, 0, invalidate_rkey));
  via.call<void>(qp, invalidate_rkey);
}

void wr_send_tso(ibv_qp_ex* qp, void* hdr, uint16_t hdr_sz, uint16_t mss, Via via) {
  const SendExtra extra = {hdr_sz, mss, 0, 0, 0};
  record_request(Verb::WrSendTso, qp, via.site, IBV_WR_TSO, {}, &extra);
  via.call<void>(qp, hdr, hdr_sz, mss);
}

void wr_set_ud_addr(ibv_qp_ex* qp, ibv_ah* ah, uint32_t remote_qpn, uint32_t remote_qkey, Via via) {
  record_step(Verb::WrSetUdAddr, qp, via.site, 0, [&](const Thread& thread, Queue&, std::byte* at) {
    return put(at, format::Destination{id_at(thread, ObjectKind::Ah, ah), remote_qpn, remote_qkey});
  });
  via.call<void>(qp, ah, remote_qpn, remote_qkey);
}

void wr_set_xrc_srqn(ibv_qp_ex* qp, uint32_t remote_srqn, Via via) {
  record_step(Verb::WrSetXrcSrqn, qp, via.site, 0, [&](const Thread&, Queue&, std::byte* at) {
    return put(at, format::Destination{0, remote_srqn, 0});
  });
  via.call<void>(qp, remote_srqn);
}

void wr_set_inline_data(ibv_qp_ex* qp, void* addr, size_t length, Via via) {
  record_buffer(Verb::WrSetInlineData, qp, via.site, as_sge(ibv_data_buf{addr, length}));
  via.call<void>(qp, addr, length);
}

void wr_set_inline_data_list(ibv_qp_ex* qp, size_t num_buf, const ibv_data_buf* buf_list, Via via) {
  record_list(Verb::WrSetInlineDataList, qp, via.site, buf_list, num_buf);
  via.call<void>(qp, num_buf, buf_list);
}

void wr_set_sge(ibv_qp_ex* qp, uint32_t lkey, uint64_t addr, uint32_t length, Via via) {
  record_buffer(Verb::WrSetSge, qp, via.site, {addr, length, lkey});
  via.call<void>(qp, lkey, addr, length);
}

void wr_set_sge_list(ibv_qp_ex* qp, size_t num_sge, const ibv_sge* sg_list, Via via) {
  record_list(Verb::WrSetSgeList, qp, via.site, sg_list, num_sge);
  via.call<void>(qp, num_sge, sg_list);
}

}  // namespace rdmatrace::record
