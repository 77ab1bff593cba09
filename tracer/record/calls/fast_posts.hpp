// The fast path of a post, and the steps that posts.cpp shares with it.
#pragma once

#include "tracer/record/calls/sends.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {

template <class Wr>
constexpr format::LaneIndex kLane = std::is_same_v<Wr, ibv_send_wr> ? format::kSends : format::kReceives;

inline bool has_known_opcode(const ibv_send_wr& wr) { return static_cast<uint32_t>(wr.opcode) < kOpcodeLimit; }
inline bool has_known_opcode(const ibv_recv_wr& /*wr*/) { return true; }

inline void count(Sums& sums, const Queue& qp, const ibv_send_wr& wr) {
  count_send(sums, qp, wr.opcode, wr.send_flags);
}
inline void count(Sums& sums, const Queue& /*queue*/, const ibv_recv_wr& /*wr*/) { ++sums[format::kCount]; }

/// Writes all that a plain request needs before its SGEs. Any other request starts from this.
[[gnu::always_inline]] inline std::byte* put_plain_head(std::byte* at, const ibv_send_wr& wr, uint32_t sges,
                                                        OpcodeTraits traits) {
  auto& send = *reinterpret_cast<format::Send*>(at);
  send.wr_id = wr.wr_id;
  send.remote = wr.wr.rdma.remote_addr & traits.remote_mask();
  send.key = wr.wr.rdma.rkey & static_cast<uint32_t>(traits.remote_mask());
  send.imm_data = wr.imm_data & traits.word_mask();
  put_last_word(send, static_cast<uint8_t>(wr.opcode), wr.send_flags, sges);
  return at + sizeof send;
}

[[gnu::always_inline]] inline std::byte* put_plain_head(std::byte* at, const ibv_recv_wr& wr, uint32_t sges,
                                                        OpcodeTraits /*traits*/) {
  *reinterpret_cast<format::Receive*>(at) = {wr.wr_id, static_cast<int16_t>(sges), static_cast<uint16_t>(sges)};
  return at + sizeof(format::Receive);
}

inline OpcodeTraits traits_of(const ibv_send_wr& wr) { return OpcodeTraits(wr.opcode); }
inline OpcodeTraits traits_of(const ibv_recv_wr& /*wr*/) { return OpcodeTraits(kOpcodeLimit); }

inline bool has_lkeys(const ibv_send_wr& wr, OpcodeTraits traits) { return !traits.is_sent_inline(wr.send_flags); }
inline bool has_lkeys(const ibv_recv_wr& /*wr*/, OpcodeTraits /*traits*/) { return true; }

inline bool is_plain(const Queue& qp, const ibv_send_wr& wr) {
  return has_known_opcode(wr) && (qp.plain_opcodes >> wr.opcode & 1) != 0;
}
inline bool is_plain(const Queue& /*queue*/, const ibv_recv_wr& /*wr*/) { return true; }

[[gnu::always_inline]] inline std::byte* put_sge(std::byte* at, const ibv_sge& sge, bool has_lkey, Sums& sums) {
  auto& copy = *reinterpret_cast<format::Sge*>(at);
  copy.addr = sge.addr;
  copy.lkey = has_lkey ? sge.lkey : 0;
  const uint32_t length = sge.length;
  copy.length = length;
  sums[format::kBytes] += length;
  return at + sizeof copy;
}

template <class Wr>
[[gnu::always_inline]] inline void place(const LaneUse& lane, format::Post& post, const Sums& sums) {
  if constexpr (kLane<Wr> == format::kSends) {
    lane.place(post, sums);
  } else {
    post.position = lane.advance(format::kCount, sums[format::kCount]);
    post.signalled = post.messages = 0;
    post.count = sums[format::kCount];
  }
}

/// The requests from `bad_wr` on were refused.
template <class Wr>
[[gnu::cold]] void post_failed(format::Verb verb, Queue& queue, const Wr* first, Wr* const* bad_wr, ChainSize size,
                               int result, uint64_t site);

/// Only the owner of the queue's lane takes the fast paths, Timed and Flood.
enum class Path { General, Timed, Flood };

/// Leaves the recorder, and gives the provider the chain that was just recorded.
template <format::Verb Call, Path Way, class Handle, class Wr>
[[gnu::always_inline]] inline int pass_on(Thread& thread, Queue& queue, ChainSize size, Handle* handle, Wr* wr,
                                          Wr** bad_wr, Via via) {
  // siw can return 0 and set bad_wr. Most providers never look at it on success, so it may be a wild pointer.
  static constexpr Wr* kUnwatched = nullptr;
  const bool watches = Way != Path::Flood && (is_on_stack(bad_wr) || (queue.is_iwarp && bad_wr != nullptr));
  Wr* const* watched = watches ? bad_wr : &kUnwatched;
  const Wr* bad_before = *watched;
  thread.errno_before_post = *thread.errno_location;
  leave_recorder(&thread);

  const int result = via.call<int>(handle, wr, bad_wr);
  if (result == 0 && (*watched == nullptr || (*watched == bad_before && !queue.rejects_silently))) [[likely]] {
    if constexpr (kLane<Wr> == format::kSends)
      count_accepted(queue, size, Way != Path::General || owns(thread, queue, format::kSends));
    Way == Path::Flood ? close_untimed_post(thread) : close_post(thread);
    return 0;
  }
  post_failed(Call, queue, wr, bad_wr, size, result, via.site);
  return result;
}

#pragma pack(push, 4)
template <class Wr>
struct OneRequest {
  format::Post post;
  std::conditional_t<kLane<Wr> == format::kSends, format::Send, format::Receive> request;
  format::Sge sge;
};
#pragma pack(pop)

/// One request with one SGE, which is what latency-bound programs post.
template <format::Verb Call, auto General, Path Way, class Handle, class Wr>
[[gnu::always_inline]] inline int post_one(Thread& thread, Handle* handle, Wr* wr, Wr** bad_wr, Via via) {
  constexpr bool kInFlood = Way == Path::Flood;
  Queue* queue = find_queue(handle);
  if (queue == nullptr || wr == nullptr || !try_read(wr) || wr->next != nullptr || wr->num_sge != 1 ||
      !is_plain(*queue, *wr) || wr->sg_list == nullptr || !try_read(wr->sg_list) ||
      !is_own<kInFlood>(thread, *queue, kLane<Wr>)) [[unlikely]] {
    return General(handle, wr, bad_wr, via);
  }
  auto* record = try_begin<kInFlood, OneRequest<Wr>>(thread, Call, format::type_of(Call), 0, queue->id, via.site);
  if (record == nullptr) [[unlikely]] {
    return General(handle, wr, bad_wr, via);
  }
  if (!has_known_opcode(*wr)) __builtin_unreachable();  // The fence made the compiler forget is_plain().
  const OpcodeTraits traits = traits_of(*wr);
  Sums sums{};
  count(sums, *queue, *wr);
  put_sge(reinterpret_cast<std::byte*>(&record->sge), *wr->sg_list, has_lkeys(*wr, traits), sums);
  place<Wr>(LaneUse(*queue, kLane<Wr>, kInFlood), record->post, sums);
  put_plain_head(reinterpret_cast<std::byte*>(&record->request), *wr, 1, traits);
  thread.publish(record, sizeof *record, nullptr);
  thread.open_post = &record->post.head;
  return pass_on<Call, Way>(thread, *queue, size_of(sums), handle, wr, bad_wr, via);
}

template <format::Verb Call, auto General, class Handle, class Wr>
[[gnu::always_inline]] inline int fast_post(Handle* handle, Wr* wr, Wr** bad_wr, Via via) {
  if (Thread* thread = flooding_thread()) return post_one<Call, General, Path::Flood>(*thread, handle, wr, bad_wr, via);
  if (Thread* thread = timing_thread()) [[likely]] {
    return post_one<Call, General, Path::Timed>(*thread, handle, wr, bad_wr, via);
  }
  return General(handle, wr, bad_wr, via);
}

[[gnu::always_inline]] inline int fast_post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr, Via via) {
  return fast_post<format::Verb::PostSend, post_send>(qp, wr, bad_wr, via);
}
[[gnu::always_inline]] inline int fast_post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return fast_post<format::Verb::PostRecv, post_recv>(qp, wr, bad_wr, via);
}
[[gnu::always_inline]] inline int fast_post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return fast_post<format::Verb::PostSrqRecv, post_srq_recv>(srq, wr, bad_wr, via);
}

}  // namespace rdmatrace::record
