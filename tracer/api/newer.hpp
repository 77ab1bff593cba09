// Parts of rdma-core that are newer than the oldest headers we build with. newer_check.cpp compares them with the
// real ones where those exist.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

struct ibv_dmah;
struct ibv_buf;
struct ibv_comp_cntr;

namespace rdmatrace::api::newer {

// These keep rdma-core's spelling, because the tables take a constant's name from its identifier.
// NOLINTBEGIN(readability-identifier-naming)
inline constexpr int IBV_WR_FLUSH = 14, IBV_WR_ATOMIC_WRITE = 15;
inline constexpr int IBV_WC_FLUSH = 8, IBV_WC_ATOMIC_WRITE = 9;
inline constexpr int IBV_ACCESS_FLUSH_GLOBAL = 1 << 8, IBV_ACCESS_FLUSH_PERSISTENT = 1 << 9;
inline constexpr int IBV_QP_EX_WITH_FLUSH = 1 << 11, IBV_QP_EX_WITH_ATOMIC_WRITE = 1 << 12;
inline constexpr int IBV_EVENT_DEVICE_SPEED_CHANGE = 20;
inline constexpr int RDMA_CM_EVENT_ADDRINFO_RESOLVED = 16, RDMA_CM_EVENT_ADDRINFO_ERROR = 17;
inline constexpr int RDMA_CM_EVENT_USER = 18, RDMA_CM_EVENT_INTERNAL = 19;
inline constexpr int IBV_REG_MR_MASK_IOVA = 1, IBV_REG_MR_MASK_ADDR = 2, IBV_REG_MR_MASK_FD = 4;
inline constexpr int IBV_REG_MR_MASK_FD_OFFSET = 8, IBV_REG_MR_MASK_DMAH = 16, IBV_REG_MR_MASK_BUF = 32;
// NOLINTEND(readability-identifier-naming)

inline constexpr size_t kWrAtomicWriteOffset = offsetof(ibv_qp_ex, wr_abort) + sizeof(void*);
inline constexpr size_t kWrFlushOffset = kWrAtomicWriteOffset + sizeof(void*);

/// What follows port_cap_flags2 in struct ibv_port_attr.
inline constexpr size_t kActiveSpeedExOffset = offsetof(ibv_port_attr, port_cap_flags2) + sizeof(uint32_t);

struct MrInitAttr {
  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* addr;
  int fd;
  uint64_t fd_offset;
  ibv_dmah* dmah;
  ibv_buf* buf;
};

struct DmahInitAttr {
  uint32_t comp_mask;
  uint32_t cpu_id;
  uint8_t ph;
  uint8_t tph_mem_type;
};

struct CompCntrCaps {
  uint64_t max_value;
  uint32_t max_counters;
  uint32_t supported_qp_attach_ops;
};

struct CompCntrInitAttr {
  uint32_t comp_mask;
  uint32_t type;
  uint32_t flags;
};

struct QpAttachCompCntrAttr {
  uint32_t comp_mask;
  uint32_t op_mask;
};

}  // namespace rdmatrace::api::newer
