// The ibv_wr_* calls. From ibv_wr_start to ibv_wr_complete the provider lets one thread at a QP, so its batch needs
// no atomics. Only ibv_wr_start reads the clock.
#include <algorithm>

#include "tracer/record/calls/sends.hpp"
#include "tracer/record/calls/verbs.hpp"
#include "tracer/record/evidence/failures.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {
namespace {

using format::Send;
using format::SendExtra;
using format::Verb;

/// Calls fill(qp, at), which returns the end of what it wrote after the head. It counts the call on the QP's batch,
/// so it is called even when there is no chunk to write to.
template <class Fill>
[[gnu::always_inline]] inline void record_step(Verb verb, ibv_qp_ex* handle, uint64_t site, size_t size,
                                               const Fill& fill) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return;
  }
  const uint64_t now = verb == Verb::WrStart ? ticks() : thread->last_ticks;
  thread->count(verb);
  if (Object* qp = find_or_adopt(*thread, ObjectKind::Qp, handle)) [[likely]] {
    if (size > kShortRecord / 2 && thread->chunk != nullptr) thread->prepare(size, now, site);
    if (format::Head* head = thread->begin(verb, format::kReturned, qp->id, now, site)) [[likely]] {
      thread->commit(head, fill(*qp, reinterpret_cast<std::byte*>(head + 1)));
    } else {
      fill(*qp, thread->scratch.data());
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
[[gnu::always_inline]] inline void record_request(Verb verb, ibv_qp_ex* handle, uint64_t site, int opcode, Send send,
                                                  const SendExtra* extra = nullptr) {
  record_step(verb, handle, site, 0, [&](Object& qp, std::byte* at) {
    send.wr_id = handle->wr_id;
    send.opcode = opcode;
    send.send_flags = (handle->wr_flags & ~format::kHasExtra) | (extra != nullptr ? format::kHasExtra : 0);
    count_send(qp.batch, qp, opcode, handle->wr_flags);
    at = put(at, send);
    return extra != nullptr ? put(at, *extra) : at;
  });
}

constexpr Send with(uint64_t remote_addr, uint32_t rkey, uint32_t imm_data = 0) {
  return {0, remote_addr, rkey, imm_data, 0, 0, 0};
}

/// `limit` is how many entries the provider would read.
template <class Entry, class Limit, class Convert>
[[gnu::always_inline]] inline void record_buffers(Verb verb, ibv_qp_ex* handle, uint64_t site,
                                                  std::span<const Entry> entries, const Limit& limit,
                                                  const Convert& convert) {
  entries = entries.first(entries.data() != nullptr ? std::min<size_t>(entries.size(), kMaxSges) : 0);
  record_step(verb, handle, site, entries.size() * sizeof(format::Sge), [&](Object& qp, std::byte* at) {
    for (const Entry& entry : entries.first(std::min<size_t>(entries.size(), limit(qp)))) {
      const format::Sge sge = convert(entry);
      qp.batch[format::kBytes] += sge.length;
      at = put(at, sge);
    }
    return at;
  });
}

[[gnu::always_inline]] inline void record_inline(Verb verb, ibv_qp_ex* handle, uint64_t site,
                                                 std::span<const ibv_data_buf> buffers) {
  record_buffers(
      verb, handle, site, buffers, [](const Object&) { return kMaxSges; },
      [](const ibv_data_buf& buffer) {
        return format::Sge{reinterpret_cast<uintptr_t>(buffer.addr),
                           static_cast<uint32_t>(std::min<size_t>(buffer.length, UINT32_MAX)), 0};
      });
}

[[gnu::always_inline]] inline void record_sges(Verb verb, ibv_qp_ex* handle, uint64_t site,
                                               std::span<const ibv_sge> sges) {
  // More than the QP allows are refused unread, so the array may be shorter than it claims.
  const auto limit = [&](const Object& qp) {
    if (sges.size() <= qp.max_sge) [[likely]] {
      return sges.size();
    }
    const KeepErrno keep;
    return is_readable(sges.data(), std::min<size_t>(sges.size(), kMaxSges) * sizeof(ibv_sge)) ? sges.size() : 0;
  };
  record_buffers(verb, handle, site, sges, limit, [](const ibv_sge& sge) {
    return format::Sge{sge.addr, sge.length, sge.lkey};
  });
}

[[gnu::cold]] void complete_failed(Object& qp, const Sums& batch, VerbFailure failure) {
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

void wr_start(ibv_qp_ex* qp, Via via) {
  record_step(Verb::WrStart, qp, via.site, 0, [](Object&, std::byte* at) { return at; });
  via.call<void>(qp);
}

void wr_abort(ibv_qp_ex* qp, Via via) {
  record_step(Verb::WrAbort, qp, via.site, 0, [](Object& object, std::byte* at) {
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
  Object* object = find_or_adopt(*thread, ObjectKind::Qp, qp);
  if (object == nullptr) [[unlikely]] {
    leave_recorder(thread);
    return via.call<int>(qp);
  }
  const Sums batch = std::exchange(object->batch, {});
  const LaneUse lane(*thread, *object, format::kSends);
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
  } else {
    complete_failed(*object, batch, {.result = result, .errno_before = errno_before, .site = via.site});
  }
  return result;
}

void wr_atomic_cmp_swp(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, uint64_t compare, uint64_t swap, Via via) {
  const SendExtra extra = {compare, swap, 0, 0, 0};
  record_request(Verb::WrAtomicCmpSwp, qp, via.site, IBV_WR_ATOMIC_CMP_AND_SWP, with(remote_addr, rkey), &extra);
  via.call<void>(qp, rkey, remote_addr, compare, swap);
}

void wr_atomic_fetch_add(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, uint64_t add, Via via) {
  const SendExtra extra = {add, 0, 0, 0, 0};
  record_request(Verb::WrAtomicFetchAdd, qp, via.site, IBV_WR_ATOMIC_FETCH_AND_ADD, with(remote_addr, rkey), &extra);
  via.call<void>(qp, rkey, remote_addr, add);
}

void wr_atomic_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, const void* atomic_wr, Via via) {
  record_request(Verb::WrAtomicWrite, qp, via.site, api::newer::IBV_WR_ATOMIC_WRITE, with(remote_addr, rkey));
  via.call<void>(qp, rkey, remote_addr, atomic_wr);
}

void wr_bind_mw(ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* bind_info, Via via) {
  Send send{};
  SendExtra extra{};
  if (bind_info != nullptr) describe_bind(mw, rkey, *bind_info, send, extra);
  record_request(Verb::WrBindMw, qp, via.site, IBV_WR_BIND_MW, send, &extra);
  via.call<void>(qp, mw, rkey, bind_info);
}

void wr_flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, size_t len, uint8_t type, uint8_t level, Via via) {
  const SendExtra extra = {len, type | uint64_t{level} << 8, 0, 0, 0};
  record_request(Verb::WrFlush, qp, via.site, api::newer::IBV_WR_FLUSH, with(remote_addr, rkey), &extra);
  via.call<void>(qp, rkey, remote_addr, len, type, level);
}

void wr_local_inv(ibv_qp_ex* qp, uint32_t invalidate_rkey, Via via) {
  record_request(Verb::WrLocalInv, qp, via.site, IBV_WR_LOCAL_INV, with(0, 0, invalidate_rkey));
  via.call<void>(qp, invalidate_rkey);
}

void wr_rdma_read(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, Via via) {
  record_request(Verb::WrRdmaRead, qp, via.site, IBV_WR_RDMA_READ, with(remote_addr, rkey));
  via.call<void>(qp, rkey, remote_addr);
}

void wr_rdma_write(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, Via via) {
  record_request(Verb::WrRdmaWrite, qp, via.site, IBV_WR_RDMA_WRITE, with(remote_addr, rkey));
  via.call<void>(qp, rkey, remote_addr);
}

void wr_rdma_write_imm(ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, __be32 imm_data, Via via) {
  record_request(Verb::WrRdmaWriteImm, qp, via.site, IBV_WR_RDMA_WRITE_WITH_IMM, with(remote_addr, rkey, imm_data));
  via.call<void>(qp, rkey, remote_addr, imm_data);
}

void wr_send(ibv_qp_ex* qp, Via via) {
  record_request(Verb::WrSend, qp, via.site, IBV_WR_SEND, {});
  via.call<void>(qp);
}

void wr_send_imm(ibv_qp_ex* qp, __be32 imm_data, Via via) {
  record_request(Verb::WrSendImm, qp, via.site, IBV_WR_SEND_WITH_IMM, with(0, 0, imm_data));
  via.call<void>(qp, imm_data);
}

void wr_send_inv(ibv_qp_ex* qp, uint32_t invalidate_rkey, Via via) {
  record_request(Verb::WrSendInv, qp, via.site, IBV_WR_SEND_WITH_INV, with(0, 0, invalidate_rkey));
  via.call<void>(qp, invalidate_rkey);
}

void wr_send_tso(ibv_qp_ex* qp, void* hdr, uint16_t hdr_sz, uint16_t mss, Via via) {
  const SendExtra extra = {hdr_sz, mss, 0, 0, 0};
  record_request(Verb::WrSendTso, qp, via.site, IBV_WR_TSO, {}, &extra);
  via.call<void>(qp, hdr, hdr_sz, mss);
}

void wr_set_ud_addr(ibv_qp_ex* qp, ibv_ah* ah, uint32_t remote_qpn, uint32_t remote_qkey, Via via) {
  record_step(Verb::WrSetUdAddr, qp, via.site, 0, [&](Object&, std::byte* at) {
    return put(at, format::Destination{id_at(ObjectKind::Ah, ah), remote_qpn, remote_qkey});
  });
  via.call<void>(qp, ah, remote_qpn, remote_qkey);
}

void wr_set_xrc_srqn(ibv_qp_ex* qp, uint32_t remote_srqn, Via via) {
  record_step(Verb::WrSetXrcSrqn, qp, via.site, 0, [&](Object&, std::byte* at) {
    return put(at, format::Destination{0, remote_srqn, 0});
  });
  via.call<void>(qp, remote_srqn);
}

void wr_set_inline_data(ibv_qp_ex* qp, void* addr, size_t length, Via via) {
  const ibv_data_buf buffer = {addr, length};
  record_inline(Verb::WrSetInlineData, qp, via.site, {&buffer, 1});
  via.call<void>(qp, addr, length);
}

void wr_set_inline_data_list(ibv_qp_ex* qp, size_t num_buf, const ibv_data_buf* buf_list, Via via) {
  record_inline(Verb::WrSetInlineDataList, qp, via.site, {buf_list, num_buf});
  via.call<void>(qp, num_buf, buf_list);
}

void wr_set_sge(ibv_qp_ex* qp, uint32_t lkey, uint64_t addr, uint32_t length, Via via) {
  const ibv_sge sge = {addr, length, lkey};
  record_sges(Verb::WrSetSge, qp, via.site, {&sge, 1});
  via.call<void>(qp, lkey, addr, length);
}

void wr_set_sge_list(ibv_qp_ex* qp, size_t num_sge, const ibv_sge* sg_list, Via via) {
  record_sges(Verb::WrSetSgeList, qp, via.site, {sg_list, num_sge});
  via.call<void>(qp, num_sge, sg_list);
}

}  // namespace rdmatrace::record
