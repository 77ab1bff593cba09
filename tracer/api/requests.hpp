// What a work request's opcode implies, for the positions that writer and reader must agree on.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "tracer/api/newer.hpp"

namespace rdmatrace::format {

constexpr bool is_among(uint32_t opcode, uint32_t set) { return opcode < 32 && (set >> opcode & 1) != 0; }

/// Those whose Send is followed by a SendExtra.
inline constexpr uint32_t kOpcodesWithExtra =
    1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD | 1U << IBV_WR_BIND_MW | 1U << IBV_WR_TSO;

/// Whether it takes a receive from the peer's queue.
constexpr bool is_message(uint32_t opcode) {
  return is_among(opcode, 1U << IBV_WR_SEND | 1U << IBV_WR_SEND_WITH_IMM | 1U << IBV_WR_SEND_WITH_INV |
                              1U << IBV_WR_RDMA_WRITE_WITH_IMM);
}

constexpr bool is_atomic(uint32_t opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/// Whether it names the peer's memory with remote_addr and rkey.
constexpr bool has_remote_buffer(uint32_t opcode) {
  return is_atomic(opcode) ||
         is_among(opcode, 1U << IBV_WR_RDMA_WRITE | 1U << IBV_WR_RDMA_WRITE_WITH_IMM | 1U << IBV_WR_RDMA_READ |
                              1U << api::newer::IBV_WR_FLUSH | 1U << api::newer::IBV_WR_ATOMIC_WRITE);
}

constexpr bool has_immediate(uint32_t opcode) {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

constexpr bool has_invalidate_rkey(uint32_t opcode) {
  return opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_LOCAL_INV;
}

/// Whether the provider reads its SGEs.
constexpr bool has_buffers(uint32_t opcode) { return !is_among(opcode, 1U << IBV_WR_LOCAL_INV | 1U << IBV_WR_BIND_MW); }

/// Whether the provider copies its data at once, and so ignores the lkeys of its SGEs.
constexpr bool is_sent_inline(uint32_t opcode, unsigned send_flags) {
  return (send_flags & IBV_SEND_INLINE) != 0 && (is_message(opcode) || opcode == IBV_WR_RDMA_WRITE);
}

}  // namespace rdmatrace::format
