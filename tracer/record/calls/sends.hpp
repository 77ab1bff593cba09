// What ibv_post_send and the ibv_wr_* calls have in common.
#pragma once

#include <utility>

#include "tracer/api/requests.hpp"
#include "tracer/record/calls/fast_path.hpp"

namespace rdmatrace::record {

/// The most SGEs that are recorded of one request. No provider takes more, and so many fit in the smallest chunk.
inline constexpr uint32_t kMaxSges = 64;

/// What an opcode implies, in forms that need no branch. They come from a constant, since a table would be one more
/// line to fetch when the caches are cold.
class OpcodeTraits {
 public:
  constexpr explicit OpcodeTraits(uint32_t opcode) : bits_(opcode < kOpcodeLimit ? kAll >> 4 * opcode : 0) {}

  /// For remote_addr and rkey.
  [[nodiscard]] constexpr uint64_t remote_mask() const { return 0 - uint64_t{bits_ >> 1 & 1}; }
  /// For imm_data or invalidate_rkey.
  [[nodiscard]] constexpr uint32_t word_mask() const { return 0 - (bits_ >> 2 & 1); }
  [[nodiscard]] constexpr uint32_t messages() const { return bits_ & 1; }
  [[nodiscard]] constexpr bool is_sent_inline(unsigned flags) const { return (bits_ & flags & IBV_SEND_INLINE) != 0; }

 private:
  static_assert(kOpcodeLimit == 16 && IBV_SEND_INLINE == 8);
  static constexpr uint64_t kAll = [] {
    uint64_t all = 0;
    for (uint32_t opcode = kOpcodeLimit; opcode-- != 0;) {
      const bool has_word = format::has_immediate(opcode) || format::has_invalidate_rkey(opcode);
      all = all << 4 | (format::is_message(opcode) ? 1 : 0) | (format::has_remote_buffer(opcode) ? 2 : 0) |
            (has_word ? 4 : 0) | (format::is_sent_inline(opcode, IBV_SEND_INLINE) ? IBV_SEND_INLINE : 0);
    }
    return all;
  }();

  uint32_t bits_;
};

/// Writes the last three members in one store.
[[gnu::always_inline]] inline void put_last_word(format::Send& send, uint8_t opcode, unsigned flags, uint32_t sges) {
  const uint32_t word = opcode | (flags & (format::kHasExtra - 1)) << 8 | sges << 16;
  std::memcpy(&send.opcode, &word, sizeof word);
}

inline void count_send(Sums& sums, const Queue& qp, uint32_t opcode, unsigned send_flags) {
  ++sums[format::kCount];
  sums[format::kSignalled] += (send_flags | qp.implied_flags) / IBV_SEND_SIGNALED & 1;
  sums[format::kMessages] += OpcodeTraits(opcode).messages();
}

struct ChainSize {
  uint64_t requests;
  uint64_t bytes;
};

inline ChainSize size_of(const Sums& sums) { return {sums[format::kCount], sums[format::kBytes]}; }

/// To be called once the provider has taken send requests.
[[gnu::always_inline]] inline void count_accepted(const Queue& qp, ChainSize size, bool owns_lane) {
  format::Accepted& accepted = qp.slot->accepted;
  if (owns_lane) [[likely]] {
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

/// Gives a post that has returned its time, unless a control call has come between.
[[gnu::noinline]] inline void stamp_post(Thread& thread, format::Head& head) {
  if (!thread.may_skip_clock()) return;
  claim_thread();
  thread.stamp(head);
  leave_recorder(&thread);
}

/// The same in a flood, where the clock is read now that the provider has rung the doorbell, if at all.
[[gnu::always_inline]] inline void close_untimed_post(Thread& thread) {
  format::Head* const head = std::exchange(thread.open_post, nullptr);
  if (head == nullptr) [[unlikely]] {
    return;
  }
  head->flags |= format::kReturned;
  if (is_due_for_stamp(thread)) [[unlikely]] {
    stamp_post(thread, *head);
  }
}

}  // namespace rdmatrace::record
