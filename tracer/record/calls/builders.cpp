// The ibv_wr_* calls. From ibv_wr_start to ibv_wr_complete the provider lets one thread at a QP, so its batch needs
// no atomics. Only ibv_wr_start reads the clock.
#include <algorithm>

#include "tracer/record/calls/failures.hpp"
#include "tracer/record/calls/sends.hpp"
#include "tracer/record/calls/verbs.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {
namespace {

using format::Send;
using format::SendExtra;
using format::Verb;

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
    const uint64_t now = verb == Verb::WrStart ? ticks() : thread->last_ticks;
    if (size > kShortRecord / 2 && thread->chunk != nullptr) thread->prepare(size, now, site);
    if (format::Head* head = thread->begin(verb, format::kReturned, qp->id, now, site)) [[likely]] {
      thread->commit(head, fill(*thread, *qp, reinterpret_cast<std::byte*>(head + 1)));
    } else {
      fill(*thread, *qp, thread->scratch.data());
    }
  }
  leave_recorder(thread);
}

template <Verb Call, auto Fill, class... Arguments>
[[gnu::noinline]] void pass_any_step(ibv_qp_ex* handle, Arguments... arguments, Via via) {
  record_step(Call, handle, via.site, 0,
              [&](const Thread&, Queue& qp, std::byte* at) { return Fill(qp, at, handle, arguments...); });
  via.call<void>(handle, arguments...);
}

/// Records one of the common steps, as record_step() would, and passes the call on. In the usual case it calls nothing
/// of ours, so that the arguments stay in their registers.
template <Verb Call, auto Fill, class... Arguments>
[[gnu::always_inline]] inline void pass_step(Via via, ibv_qp_ex* handle, Arguments... arguments) {
  Thread* thread = idle_thread();
  Queue* qp = find_queue(handle);
  if (thread == nullptr || qp == nullptr) [[unlikely]] {
    return pass_any_step<Call, Fill, Arguments...>(handle, arguments..., via);
  }
  claim_thread();
  const uint64_t now = Call == Verb::WrStart ? ticks() : thread->last_ticks;
  if (!thread->is_ready(now, via.site)) [[unlikely]] {
    leave_recorder(thread);
    return pass_any_step<Call, Fill, Arguments...>(handle, arguments..., via);
  }
  thread->count(Call);
  format::Head* head = thread->begin_ready(Call, format::kReturned, qp->id, now, via.site);
  thread->commit(head, Fill(*qp, reinterpret_cast<std::byte*>(head + 1), handle, arguments...));
  leave_recorder(thread);
  via.call<void>(handle, arguments...);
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
  count_send(qp.batch, qp, opcode, flags);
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
format::Sge as_sge(const ibv_data_buf& buffer) {
  return {reinterpret_cast<uintptr_t>(buffer.addr), static_cast<uint32_t>(std::min<size_t>(buffer.length, UINT32_MAX)),
          0};
}

[[gnu::always_inline]] inline std::byte* put_buffer(Queue& qp, std::byte* at, const format::Sge& sge) {
  qp.batch[format::kBytes] += sge.length;
  return put(at, sge);
}

// What pass_step() writes after the head, for each call that uses it.

inline std::byte* put_nothing(Queue& /*qp*/, std::byte* at, ibv_qp_ex* /*handle*/) { return at; }
inline std::byte* put_send(Queue& qp, std::byte* at, ibv_qp_ex* handle) {
  return put_request(qp, at, handle, IBV_WR_SEND, {});
}

template <int Opcode>
[[gnu::always_inline]] inline std::byte* put_rdma(Queue& qp, std::byte* at, ibv_qp_ex* handle, uint32_t rkey,
                                                  uint64_t remote_addr) {
  return put_request(qp, at, handle, Opcode, send_with(remote_addr, rkey));
}

inline std::byte* put_sge(Queue& qp, std::byte* at, ibv_qp_ex* /*handle*/, uint32_t lkey, uint64_t addr,
                          uint32_t length) {
  return put_buffer(qp, at, {addr, length, lkey});
}

inline std::byte* put_inline_data(Queue& qp, std::byte* at, ibv_qp_ex* /*handle*/, void* addr, size_t length) {
  return put_buffer(qp, at, as_sge(ibv_data_buf{addr, length}));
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

[[gnu::cold]] void complete_failed(Queue& qp, const Sums& batch, VerbFailure failure) {
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  LaneUse(*thread, qp, format::kSends).take_back(batch);
  failure.errno_after = keep.value();
  failure.rejected = batch[format::kCount];
  record_post_failure(*thread, Verb::WrComplete, qp, format::kSends, failure);
  leave_recorder(thread);
}

}  // namespace

void wr_start(ibv_qp_ex* qp, Via via) { pass_step<Verb::WrStart, put_nothing>(via, qp); }

void wr_abort(ibv_qp_ex* qp, Via via) {
  record_step(Verb::WrAbort, qp, via.site, 0, [](const Thread&, Queue& object, std::byte* at) {
    object.batch = {};
    return at;
  });
  via.call<void>(qp);
}

int wr_complete(ibv_qp_ex* qp, Via via) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return via.call<int>(qp);
  }
  thread->count(Verb::WrComplete);
  Queue* object = find_or_adopt_queue(*thread, ObjectKind::Qp, qp);
  if (object == nullptr) [[unlikely]] {
    leave_recorder(thread);
    return via.call<int>(qp);
  }
  // One by one, since a wider load would have to wait for the narrow stores of the steps just before.
  const Sums batch = {load_relaxed(object->batch[0]), load_relaxed(object->batch[1]), load_relaxed(object->batch[2]),
                      load_relaxed(object->batch[3])};
  object->batch = {};
  const LaneUse lane = lane_for_post(*thread, *object, format::kSends);
  format::Head* head = thread->begin(Verb::WrComplete, 0, object->id, thread->last_ticks, via.site);
  if (head != nullptr) [[likely]] {
    auto* post = reinterpret_cast<format::Post*>(head);
    lane.place(*post, batch);
    thread->commit(post, post + 1);
  } else {
    lane.add(batch);
  }
  thread->open_post = head;
  const int errno_before = *thread->errno_location;
  leave_recorder(thread);

  const int result = via.call<int>(qp);
  if (result == 0) [[likely]] {
    close_post(*thread);
    count_accepted(*thread, *object, size_of(batch));
  } else {
    complete_failed(*object, batch, {.result = result, .errno_before = errno_before, .site = via.site});
  }
  return result;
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
  pass_step<Verb::WrRdmaRead, put_rdma<IBV_WR_RDMA_READ>>(via, qp, rkey, remote_addr);
}

void wr_rdma_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, Via via) {
  pass_step<Verb::WrRdmaWrite, put_rdma<IBV_WR_RDMA_WRITE>>(via, qp, rkey, remote_addr);
}

void wr_rdma_write_imm(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, __be32 imm_data, Via via) {
  record_request(Verb::WrRdmaWriteImm, qp, via.site, IBV_WR_RDMA_WRITE_WITH_IMM,
                 send_with(remote_addr, rkey, imm_data));
  via.call<void>(qp, rkey, remote_addr, imm_data);
}

void wr_send(ibv_qp_ex* qp, Via via) { pass_step<Verb::WrSend, put_send>(via, qp); }

void wr_send_imm(ibv_qp_ex* qp, __be32 imm_data, Via via) {
  record_request(Verb::WrSendImm, qp, via.site, IBV_WR_SEND_WITH_IMM, send_with(0, 0, imm_data));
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
  pass_step<Verb::WrSetInlineData, put_inline_data>(via, qp, addr, length);
}

void wr_set_inline_data_list(ibv_qp_ex* qp, size_t num_buf, const ibv_data_buf* buf_list, Via via) {
  record_list(Verb::WrSetInlineDataList, qp, via.site, buf_list, num_buf);
  via.call<void>(qp, num_buf, buf_list);
}

void wr_set_sge(ibv_qp_ex* qp, uint32_t lkey, uint64_t addr, uint32_t length, Via via) {
  pass_step<Verb::WrSetSge, put_sge>(via, qp, lkey, addr, length);
}

void wr_set_sge_list(ibv_qp_ex* qp, size_t num_sge, const ibv_sge* sg_list, Via via) {
  record_list(Verb::WrSetSgeList, qp, via.site, sg_list, num_sge);
  via.call<void>(qp, num_sge, sg_list);
}

}  // namespace rdmatrace::record
