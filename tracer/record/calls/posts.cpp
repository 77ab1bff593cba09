// ibv_post_send and the three ways of posting receives. A chain is recorded before the provider sees it: once a
// request has been posted, another thread may take its completion and free it.
#include <algorithm>

#include "tracer/record/calls/sends.hpp"
#include "tracer/record/calls/verbs.hpp"
#include "tracer/record/evidence/failures.hpp"
#include "tracer/record/runtime/probe.hpp"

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

/// All that a plain request needs. Any other starts from this.
[[gnu::always_inline]] inline std::byte* put_plain_head(std::byte* at, const ibv_send_wr& wr, uint32_t sges) {
  *reinterpret_cast<format::Send*>(at) = {wr.wr_id,
                                          wr.wr.rdma.remote_addr,
                                          wr.wr.rdma.rkey,
                                          wr.imm_data,
                                          static_cast<uint8_t>(wr.opcode),
                                          static_cast<uint8_t>(wr.send_flags & ~format::kHasExtra),
                                          static_cast<uint16_t>(sges)};
  return at + sizeof(format::Send);
}

[[gnu::always_inline]] inline std::byte* put_plain_head(std::byte* at, const ibv_recv_wr& wr, uint32_t sges) {
  *reinterpret_cast<format::Receive*>(at) = {wr.wr_id, static_cast<int16_t>(sges), static_cast<uint16_t>(sges)};
  return at + sizeof(format::Receive);
}

[[gnu::always_inline]] inline std::byte* put_head(std::byte* at, const ibv_send_wr& wr, uint32_t sges,
                                                  const Object& qp) {
  const auto opcode = static_cast<uint32_t>(wr.opcode);
  const bool is_whole = sges == static_cast<uint32_t>(wr.num_sge);
  auto& send = *reinterpret_cast<format::Send*>(at);
  at = put_plain_head(at, wr, sges);
  if (is_whole && format::is_among(opcode, qp.plain_opcodes)) [[likely]] {
    return at;
  }
  send.opcode = std::min(opcode, 255U);
  if (qp.is_datagram && !format::has_remote_buffer(opcode)) {
    send.remote = id_at(ObjectKind::Ah, wr.wr.ud.ah) | uint64_t{wr.wr.ud.remote_qpn} << 32;
    send.key = wr.wr.ud.remote_qkey;
  }
  if (is_whole && !format::is_among(opcode, format::kOpcodesWithExtra) && !qp.is_xrc) return at;
  describe_extra(wr, send, *reinterpret_cast<format::SendExtra*>(at));
  return at + sizeof(format::SendExtra);
}

inline std::byte* put_head(std::byte* at, const ibv_recv_wr& wr, uint32_t sges, const Object& /*queue*/) {
  std::byte* end = put_plain_head(at, wr, sges);
  reinterpret_cast<format::Receive*>(at)->num_sge = static_cast<int16_t>(std::clamp(wr.num_sge, INT16_MIN, INT16_MAX));
  return end;
}

template <class Wr>
[[gnu::always_inline]] inline std::byte* put_sge(std::byte* at, const ibv_sge& sge, Sums& sums) {
  if constexpr (kLane<Wr> == format::kSends) sums[format::kBytes] += sge.length;
  *reinterpret_cast<format::Sge*>(at) = {sge.addr, sge.length, sge.lkey};
  return at + sizeof(format::Sge);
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
    count(sums, queue, *wr);
    at = put_head(at, *wr, sges, queue);
    for (const ibv_sge& sge : std::span(wr->sg_list, sges)) at = put_sge<Wr>(at, sge, sums);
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
[[gnu::always_inline]] inline void publish(Thread& thread, const LaneUse& lane, format::Head* head, void* end,
                                           const Sums& sums) {
  auto& post = *reinterpret_cast<format::Post*>(head);
  if constexpr (kLane<Wr> == format::kSends) {
    lane.place(post, sums);
  } else {
    post.position = lane.advance(format::kCount, sums[format::kCount]);
    post.signalled = post.messages = 0;
    post.count = sums[format::kCount];
  }
  thread.commit(head, end);
  thread.open_post = head;
}

uint8_t flags_for(const Object& queue) { return queue.is_datagram ? format::kDatagram : 0; }

/// For a chain that the rest of the chunk cannot hold. Returns its length.
template <class Wr>
[[gnu::cold, gnu::noinline]] uint64_t record_long_chain(Thread& thread, Verb verb, Object& queue, const Wr* wr,
                                                        uint64_t site) {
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
    publish<Wr>(thread, LaneUse(thread, queue, kLane<Wr>), head, end, sums);
  }
  return length;
}

/// The requests from `bad` on are still the program's, and can be read; those before it may be gone.
template <class Wr>
[[gnu::cold, gnu::noinline]] void post_failed(Verb verb, Object& queue, const Wr* first, Wr* const* bad_wr,
                                              uint64_t length, int result, uint64_t site) {
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  VerbFailure failure = {
      .result = result, .errno_before = thread->errno_before_post, .errno_after = keep.value(), .site = site};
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

/// Leaves the recorder, and gives the provider the chain that was just recorded.
template <Verb Call, class Handle, class Wr>
[[gnu::always_inline]] inline int pass_on(Thread& thread, Object& queue, uint64_t length, Handle* handle, Wr* wr,
                                          Wr** bad_wr, Via via) {
  // siw can return 0 and set bad_wr. Most providers never look at it on success, so it may be a wild pointer.
  static constexpr Wr* kUnwatched = nullptr;
  Wr* const* watched = is_on_stack(bad_wr) || (queue.is_iwarp && bad_wr != nullptr) ? bad_wr : &kUnwatched;
  const Wr* bad_before = *watched;
  thread.errno_before_post = *thread.errno_location;
  leave_recorder(&thread);

  const int result = via.call<int>(handle, wr, bad_wr);
  if (result == 0 && (*watched == nullptr || (*watched == bad_before && !queue.rejects_silently))) [[likely]] {
    close_post(thread);
  } else {
    post_failed(Call, queue, wr, bad_wr, length, result, via.site);
  }
  return result;
}

template <Verb Call, ObjectKind Kind, class Handle, class Wr>
[[gnu::noinline]] int post_any(Handle* handle, Wr* wr, Wr** bad_wr, Via via) {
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
    publish<Wr>(*thread, LaneUse(*thread, *queue, kLane<Wr>), head, end, sums);
  } else {
    thread->open_post = nullptr;
    length = record_long_chain(*thread, Call, *queue, wr, via.site);
  }
  return pass_on<Call>(*thread, *queue, length, handle, wr, bad_wr, via);
}

bool is_plain(const Object& qp, const ibv_send_wr& wr) { return format::is_among(wr.opcode, qp.plain_opcodes); }
bool is_plain(const Object& /*queue*/, const ibv_recv_wr& /*wr*/) { return true; }

/// One request with one SGE is what latency-bound programs post. Its way has no loop and calls nothing of ours, so
/// that all its values stay in registers.
template <Verb Call, ObjectKind Kind, class Handle, class Wr>
[[gnu::always_inline]] inline int post(Handle* handle, Wr* wr, Wr** bad_wr, Via via) {
  Thread* thread = idle_self;
  Object* queue = find_object(Kind, handle);
  if (thread == nullptr || queue == nullptr || wr == nullptr || wr->next != nullptr || wr->num_sge != 1 ||
      wr->sg_list == nullptr || !is_plain(*queue, *wr) || !owns(*thread, *queue, kLane<Wr>)) [[unlikely]] {
    return post_any<Call, Kind>(handle, wr, bad_wr, via);
  }
  claim_thread();
  const uint64_t now = ticks();
  if (!thread->is_ready(now, via.site)) [[unlikely]] {
    leave_recorder(thread);
    return post_any<Call, Kind>(handle, wr, bad_wr, via);
  }
  thread->count(Call);
  Sums sums{};
  count(sums, *queue, *wr);
  format::Head* head = thread->begin_ready(Call, 0, queue->id, now, via.site);
  std::byte* at = put_plain_head(reinterpret_cast<std::byte*>(head) + sizeof(format::Post), *wr, 1);
  at = put_sge<Wr>(at, *wr->sg_list, sums);
  publish<Wr>(*thread, LaneUse(*queue, kLane<Wr>), head, at, sums);
  return pass_on<Call>(*thread, *queue, 1, handle, wr, bad_wr, via);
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
