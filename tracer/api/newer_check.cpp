// Compares newer.hpp with rdma-core's own headers, as far as those go. It adds no code.
#include <rdma/rdma_cma.h>

#include "tracer/api/newer.hpp"

// rdma-core's headers state no version. But `::NAME` prefers their global name, and follows this directive only when
// they have none, so a constant that they lack is compared with itself.
using namespace rdmatrace::api::newer;

// Incomplete, unless the headers have defined them.
struct ibv_mr_init_attr;
struct ibv_dmah_init_attr;
struct ibv_comp_cntr_caps;
struct ibv_comp_cntr_init_attr;
struct ibv_qp_attach_comp_cntr_attr;

namespace rdmatrace::api {
namespace {

#define SAME_VALUE(name) static_assert(static_cast<int>(::name) == newer::name)

SAME_VALUE(IBV_WR_FLUSH);
SAME_VALUE(IBV_WR_ATOMIC_WRITE);
SAME_VALUE(IBV_WC_FLUSH);
SAME_VALUE(IBV_WC_ATOMIC_WRITE);
SAME_VALUE(IBV_ACCESS_FLUSH_GLOBAL);
SAME_VALUE(IBV_ACCESS_FLUSH_PERSISTENT);
SAME_VALUE(IBV_QP_EX_WITH_FLUSH);
SAME_VALUE(IBV_QP_EX_WITH_ATOMIC_WRITE);
SAME_VALUE(IBV_EVENT_DEVICE_SPEED_CHANGE);
SAME_VALUE(RDMA_CM_EVENT_ADDRINFO_RESOLVED);
SAME_VALUE(RDMA_CM_EVENT_ADDRINFO_ERROR);
SAME_VALUE(RDMA_CM_EVENT_USER);
SAME_VALUE(RDMA_CM_EVENT_INTERNAL);
SAME_VALUE(IBV_REG_MR_MASK_IOVA);
SAME_VALUE(IBV_REG_MR_MASK_ADDR);
SAME_VALUE(IBV_REG_MR_MASK_FD);
SAME_VALUE(IBV_REG_MR_MASK_FD_OFFSET);
SAME_VALUE(IBV_REG_MR_MASK_DMAH);
SAME_VALUE(IBV_REG_MR_MASK_BUF);

// In a template, asking for a member that does not exist is no error.
#define LIES_AT(real, member, offset, size)                                        \
  static_assert([]<class Real>(Real*) {                                            \
    if constexpr (requires { &Real::member; })                                     \
      return offsetof(Real, member) == (offset) && sizeof(Real::member) == (size); \
    else                                                                           \
      return true;                                                                 \
  }(static_cast<struct real*>(nullptr)))
#define SAME_MEMBER(real, Mirror, member) LIES_AT(real, member, offsetof(Mirror, member), sizeof(Mirror::member))

// NOLINTBEGIN(bugprone-sizeof-expression): some members are pointers.
LIES_AT(ibv_qp_ex, wr_atomic_write, kWrAtomicWriteOffset, sizeof(void*));
LIES_AT(ibv_qp_ex, wr_flush, kWrFlushOffset, sizeof(void*));
LIES_AT(ibv_port_attr, active_speed_ex, kActiveSpeedExOffset, sizeof(uint32_t));

SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, length);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, access);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, comp_mask);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, iova);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, addr);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, fd);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, fd_offset);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, dmah);
SAME_MEMBER(ibv_mr_init_attr, MrInitAttr, buf);

SAME_MEMBER(ibv_dmah_init_attr, DmahInitAttr, comp_mask);
SAME_MEMBER(ibv_dmah_init_attr, DmahInitAttr, cpu_id);
SAME_MEMBER(ibv_dmah_init_attr, DmahInitAttr, ph);
SAME_MEMBER(ibv_dmah_init_attr, DmahInitAttr, tph_mem_type);

SAME_MEMBER(ibv_comp_cntr_caps, CompCntrCaps, max_value);
SAME_MEMBER(ibv_comp_cntr_caps, CompCntrCaps, max_counters);
SAME_MEMBER(ibv_comp_cntr_caps, CompCntrCaps, supported_qp_attach_ops);

SAME_MEMBER(ibv_comp_cntr_init_attr, CompCntrInitAttr, comp_mask);
SAME_MEMBER(ibv_comp_cntr_init_attr, CompCntrInitAttr, type);
SAME_MEMBER(ibv_comp_cntr_init_attr, CompCntrInitAttr, flags);

SAME_MEMBER(ibv_qp_attach_comp_cntr_attr, QpAttachCompCntrAttr, comp_mask);
SAME_MEMBER(ibv_qp_attach_comp_cntr_attr, QpAttachCompCntrAttr, op_mask);
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace
}  // namespace rdmatrace::api
