// ibv_post_send and the three ways of posting receives. A chain is recorded before the provider sees it: once a
// request has been posted, another thread may take its completion and free it.
#include <algorithm>

#include "tracer/record/failures.hpp"
#include "tracer/record/probe.hpp"
#include "tracer/record/sends.hpp"
#include "tracer/record/verbs.hpp"

namespace rdmatrace::record {
namespace {

using format::Verb;

template <class Wr>
constexpr format::LaneIndex kLane = std::is_same_v<Wr, ibv_send_wr> ? format::kSends : format::kReceives;

constexpr size_t kLongestRequestHead = sizeof(format::Send) + sizeof(format::SendExtra);

/// A count above the queue's limit is refused unread, so the array may be shorter than it claims.
template <class Wr>
uint32_t readable_sges(const Wr& wr, const Object& queue) {
  if (static_cast<uint32_t>(wr.num_sge) <= queue.max_sge && wr.sg_list != nullptr) [[likely]] {
    return wr.num_sge;
  }
  return wr.num_sge > 0 && wr.sg_list != nullptr ? queue.max_sge : 0;
}

void count(Sums& sums, const Object& qp, const ibv_send_wr& wr) { count_send(sums, qp, wr.opcode, wr.send_flags); }
void count(Sums& sums, const Object& /*queue*/, const ibv_recv_wr& /*wr*/) { ++sums[format::kCount]; }

/// The rarer opcodes, and whatever else needs a SendExtra.
[[gnu::noinline]] void describe_extra(const ibv_send_wr& wr, format::Send& send, format::SendExtra& extra) {
  send.send_flags |= format::kHasExtra;
  extra = {0, 0, 0, wr.qp_type.xrc.remote_srqn, wr.num_sge};
  if (format::is_atomic(wr.opcode)) {
    send.key = wr.wr.atomic.rkey;
    extra.first = wr.wr.atomic.compare_add;
    extra.second = wr.wr.atomic.swap;
  } else if (wr.opcode == IBV_WR_BIND_MW) {
    describe_bind(wr.bind_mw.mw, wr.bind_mw.rkey, wr.bind_mw.bind_info, send, extra);
  } else if (wr.opcode == IBV_WR_TSO) {
    extra.first = wr.tso.hdr_sz;
    extra.second = wr.tso.mss;
  }
}

[[gnu::always_inline]] inline std::byte* put_head(std::byte* at, const ibv_send_wr& wr, uint32_t sges,
                                                  const Object& qp) {
  constexpr uint32_t kNeedExtra =
      1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD | 1U << IBV_WR_BIND_MW | 1U << IBV_WR_TSO;
  const auto opcode = static_cast<uint32_t>(wr.opcode);
  auto& send = *reinterpret_cast<format::Send*>(at);
  send = {wr.wr_id,
          wr.wr.rdma.remote_addr,
          wr.wr.rdma.rkey,
          wr.imm_data,
          static_cast<uint8_t>(std::min(opcode, 255U)),
          static_cast<uint8_t>(wr.send_flags & ~format::kHasExtra),
          static_cast<uint16_t>(sges)};
  if (qp.is_datagram && !format::has_remote_buffer(opcode)) {
    send.remote = id_at(ObjectKind::Ah, wr.wr.ud.ah) | uint64_t{wr.wr.ud.remote_qpn} << 32;
    send.key = wr.wr.ud.remote_qkey;
  }
  at += sizeof send;
  if (!format::is_among(opcode, kNeedExtra) && sges == static_cast<uint32_t>(wr.num_sge) && !qp.is_xrc) [[likely]] {
    return at;
  }
  describe_extra(wr, send, *reinterpret_cast<format::SendExtra*>(at));
  return at + sizeof(format::SendExtra);
}

inline std::byte* put_head(std::byte* at, const ibv_recv_wr& wr, uint32_t sges, const Object& /*queue*/) {
  *reinterpret_cast<format::Receive*>(at) = {
      wr.wr_id, static_cast<int16_t>(std::clamp(wr.num_sge, INT16_MIN, INT16_MAX)), static_cast<uint16_t>(sges)};
  return at + sizeof(format::Receive);
}

/// Writes as much of the chain as the chunk has room for, and leaves `wr` at the rest. Returns the record's end.
template <class Wr>
[[gnu::always_inline]] inline std::byte* put_chain(const Thread& thread, const Object& queue, const Wr*& wr,
                                                   Sums& sums) {
  std::byte* at = thread.cursor + sizeof(format::Post);
  const std::byte* end = thread.limit + kShortRecord - sizeof(format::ResultRecord) - kLongestRequestHead;
  for (; wr != nullptr; wr = wr->next) {
    const uint32_t sges = readable_sges(*wr, queue);
    if (at + sges * sizeof(format::Sge) > end) [[unlikely]] {
      break;
    }
    at = put_head(at, *wr, sges, queue);
    count(sums, queue, *wr);
    for (const ibv_sge& sge : std::span(wr->sg_list, sges)) {
      *reinterpret_cast<format::Sge*>(at) = {sge.addr, sge.length, sge.lkey};
      at += sizeof(format::Sge);
      if constexpr (kLane<Wr> == format::kSends) sums[format::kBytes] += sge.length;
    }
  }
  return at;
}

/// Counts a chain, or its first `most` requests, without recording it. With `checked`, no pointer is trusted.
template <class Wr>
Sums sum_chain(const Object& queue, const Wr* wr, uint64_t most, bool checked) {
  Sums sums{};
  for (; wr != nullptr && sums[format::kCount] < most && (!checked || is_readable(wr, sizeof *wr)); wr = wr->next) {
    count(sums, queue, *wr);
    const std::span sges(wr->sg_list, kLane<Wr> == format::kSends ? readable_sges(*wr, queue) : 0);
    if (checked && !sges.empty() && !is_readable(sges.data(), sges.size_bytes())) continue;
    for (const ibv_sge& sge : sges) sums[format::kBytes] += sge.length;
  }
  return sums;
}

template <class Wr>
[[gnu::always_inline]] inline void publish(Thread& thread, Object& queue, format::Head* head, std::byte* end,
                                           const Sums& sums) {
  auto& post = *reinterpret_cast<format::Post*>(head);
  const LaneUse lane(thread, queue, kLane<Wr>);
  post.count = sums[format::kCount];
  if constexpr (kLane<Wr> == format::kSends) {
    lane.stamp(post);
    lane.add(sums);
  } else {
    post.position = lane.total(format::kCount);
    post.signalled = post.messages = 0;
    lane.add(format::kCount, sums[format::kCount]);
  }
  thread.commit(end);
  thread.open_post = head;
}

uint8_t flags_for(const Object& queue) { return queue.is_datagram ? format::kDatagram : 0; }

/// For a chain that the rest of the chunk cannot hold. Returns its length.
template <class Wr>
[[gnu::cold]] uint64_t record_long_chain(Thread& thread, Verb verb, Object& queue, const Wr* wr, uint64_t site) {
  // A chain that is longer than the queue is refused, and may be a ring.
  const uint64_t most = 2 * uint64_t{queue.max_wr} + 1024;
  uint64_t length = 0;
  for (uint8_t flags = flags_for(queue); wr != nullptr && length < most; flags |= format::kContinued) {
    close_post(thread);
    const uint64_t now = ticks();
    if (thread.chunk == nullptr || !thread.prepare(format::kLargestChunk, now, site)) {
      const Sums unrecorded = sum_chain(queue, wr, most, false);
      LaneUse(thread, queue, kLane<Wr>).add(unrecorded);
      return length + unrecorded[format::kCount];
    }
    format::Head* head = thread.begin(verb, flags, queue.id, now, site);
    Sums sums{};
    std::byte* end = put_chain(thread, queue, wr, sums);
    length += sums[format::kCount];
    if (wr != nullptr && length >= most) head->flags |= format::kTruncated;
    publish<Wr>(thread, queue, head, end, sums);
  }
  return length;
}

/// The requests from `bad` on are still the program's, and can be read; those before it may be gone.
template <class Wr>
[[gnu::cold]] void post_failed(Verb verb, Object& queue, const Wr* first, Wr* const* bad_wr, uint64_t length,
                               VerbFailure failure) {
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  failure.errno_after = keep.value();
  const Wr* bad = is_on_stack(bad_wr) || is_readable(bad_wr, sizeof(void*)) ? *bad_wr : nullptr;
  Sums rejected = sum_chain(queue, bad, bad == first ? length : length + 1, bad != first);
  // What a provider leaves unset may be anything, but is unlikely to be the tail of a chain of this length.
  const bool names_a_request = bad == first || (rejected[format::kCount] != 0 && rejected[format::kCount] < length);
  if (failure.result == 0 && !names_a_request) {
    close_post(*thread);
  } else {
    if (failure.result == 0) queue.rejects_silently = true;
    if (!names_a_request) rejected = sum_chain(queue, first, length, true);
    LaneUse(*thread, queue, kLane<Wr>).take_back(rejected);
    if (names_a_request) failure.bad_wr = length - rejected[format::kCount];
    failure.rejected = rejected[format::kCount];
    record_post_failure(*thread, verb, queue, kLane<Wr>, failure);
  }
  leave_recorder(thread);
}

template <Verb Call, ObjectKind Kind, class Handle, class Wr>
[[gnu::always_inline]] inline int post(Handle* handle, Wr* wr, Wr** bad_wr, Via via) {
  Thread* thread = enter_recorder();
  if (thread == nullptr) [[unlikely]] {
    return via.call<int>(handle, wr, bad_wr);
  }
  const uint64_t now = ticks();
  thread->count(Call);
  Object* queue = find_or_adopt(*thread, Kind, handle);
  if (queue == nullptr) [[unlikely]] {
    leave_recorder(thread);
    return via.call<int>(handle, wr, bad_wr);
  }
  const Wr* rest = wr;
  Sums sums{};
  format::Head* head = thread->begin(Call, flags_for(*queue), queue->id, now, via.site);
  std::byte* end = head != nullptr ? put_chain(*thread, *queue, rest, sums) : nullptr;
  uint64_t length = sums[format::kCount];
  if (head != nullptr && rest == nullptr) [[likely]] {
    publish<Wr>(*thread, *queue, head, end, sums);
  } else {
    thread->open_post = nullptr;
    length = record_long_chain(*thread, Call, *queue, wr, via.site);
  }
  // siw can return 0 and set bad_wr. Most providers never look at it on success, so it may be a wild pointer.
  const bool is_watched = is_on_stack(bad_wr) || (queue->is_iwarp && bad_wr != nullptr);
  const Wr* bad_before = is_watched && !queue->rejects_silently ? *bad_wr : nullptr;
  const int errno_before = *thread->errno_location;
  leave_recorder(thread);

  const int result = via.call<int>(handle, wr, bad_wr);
  if (result == 0 && (!is_watched || *bad_wr == nullptr || *bad_wr == bad_before)) [[likely]] {
    close_post(*thread);
  } else {
    post_failed(Call, *queue, wr, bad_wr, length, {.result = result, .errno_before = errno_before, .site = via.site});
  }
  return result;
}

}  // namespace

int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr, Via via) {
  return post<Verb::PostSend, ObjectKind::Qp>(qp, wr, bad_wr, via);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return post<Verb::PostRecv, ObjectKind::Qp>(qp, wr, bad_wr, via);
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return post<Verb::PostSrqRecv, ObjectKind::Srq>(srq, wr, bad_wr, via);
}

int post_wq_recv(ibv_wq* wq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return post<Verb::PostWqRecv, ObjectKind::Wq>(wq, wr, bad_wr, via);
}

}  // namespace rdmatrace::record
