// What ibv_post_send and the ibv_wr_* calls have in common.
#pragma once

#include "tracer/api/requests.hpp"
#include "tracer/record/state/lanes.hpp"

namespace rdmatrace::record {

/// The most SGEs that are recorded of one request. No provider takes more, and so many fit in the smallest chunk.
inline constexpr uint32_t kMaxSges = 64;

inline void count_send(Sums& sums, const Queue& qp, uint32_t opcode, unsigned send_flags) {
  ++sums[format::kCount];
  sums[format::kSignalled] += (send_flags / IBV_SEND_SIGNALED & 1) | (qp.signals_all ? 1 : 0);
  sums[format::kMessages] += format::is_message(opcode) ? 1 : 0;
}

struct ChainSize {
  uint64_t requests;
  uint64_t bytes;
};

inline ChainSize size_of(const Sums& sums) { return {sums[format::kCount], sums[format::kBytes]}; }

/// To be called once the provider has taken send requests.
[[gnu::always_inline]] inline void count_accepted(const Thread& thread, const Queue& qp, ChainSize size) {
  format::Accepted& accepted = qp.slot->accepted;
  if (owns(thread, qp, format::kSends)) [[likely]] {
    add_alone(accepted.own[0], size.requests);
    add_alone(accepted.own[1], size.bytes);
  } else {
    add_shared(accepted.shared[0], size.requests);
    add_shared(accepted.shared[1], size.bytes);
  }
}

/// The id of an object that a request names. Number 0 stands for an address at which we know no such object.
inline ObjectId id_at(const Thread& thread, ObjectKind kind, const void* address) {
  const Object* object = find_object(thread, kind, address);
  return object != nullptr ? load_relaxed(object->id) : address != nullptr ? format::object_id(kind, 0) : 0;
}

inline void describe_bind(const Thread& thread, const ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info& info,
                          format::Send& send, format::SendExtra& extra) {
  send.remote = info.addr;
  send.key = rkey;
  extra.first = info.length;
  extra.second = id_at(thread, ObjectKind::Mw, mw) | uint64_t{id_at(thread, ObjectKind::Mr, info.mr)} << 32;
  extra.access = info.mw_access_flags;
}

/// Marks the post that the provider was working on as having succeeded.
inline void close_post(Thread& thread) {
  if (thread.open_post != nullptr) thread.open_post->flags |= format::kReturned;
  thread.open_post = nullptr;
}

}  // namespace rdmatrace::record
