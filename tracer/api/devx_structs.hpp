// The tables of devx.hpp, and of the structs that DEVX calls take and return.
#pragma once

#include <infiniband/mlx5dv.h>

#include "tracer/api/devx.hpp"
#include "tracer/api/verbs_structs.hpp"

namespace rdmatrace::api {

inline constexpr int64_t kDevxOpcodeValues[] = {
#define COMMAND(name, opcode, decoding) opcode,
#include "tracer/api/devx_commands.def"
};
inline constexpr Constants kDevxOpcode = {
#define COMMAND(name, opcode, decoding) #name ","
#include "tracer/api/devx_commands.def"
    , kDevxOpcodeValues};

/// The names are those of mlx5_ifc.h, less MLX5_CMD_STAT_.
inline constexpr int64_t kFirmwareStatusValues[] = {0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x08, 0x09,
                                                    0x0a, 0x0f, 0x10, 0x30, 0x40, 0x50, 0x51};
inline constexpr Constants kFirmwareStatus = {
    "INT_ERR, BAD_OP_ERR, BAD_PARAM_ERR, BAD_SYS_STATE_ERR, BAD_RES_ERR, RES_BUSY, LIM_ERR, BAD_RES_STATE_ERR, IX_ERR, "
    "NO_RES_ERR, BAD_QP_STATE_ERR, BAD_PKT_ERR, BAD_SIZE_OUTS_CQES_ERR, BAD_INP_LEN_ERR, BAD_OUTP_LEN_ERR",
    kFirmwareStatusValues};

#define IF_MADE(which) when(QUERY(s.is_made&& s.kind == ObjectKind::which))
#define IF_KIND(which) when(QUERY(s.kind == ObjectKind::which))
#define IF_FIXED when(QUERY(s.has_fixed_range))
#define KNOWN(member) MEMBER(member).as(Kind::Handle).when(QUERY(s.member != 0))
RDMATRACE_STRUCT(kDevxObject, DevxObject, INNER("qp_num", number).as_public().hex().IF_MADE(Qp),
                 INNER("cqn", number).as_public().hex().IF_MADE(Cq),
                 INNER("srqn", number).as_public().hex().IF_MADE(Srq), INNER("lkey", number).key().IF_MADE(Mr),
                 INNER("rkey", number).key().IF_MADE(Mr), MEMBER(qp_type).one_of(kQpType).IF_KIND(Qp), KNOWN(context),
                 KNOWN(pd), KNOWN(send_cq), KNOWN(recv_cq), KNOWN(srq),
                 // The numbers for which no object is known.
                 PUBLIC(pdn).hex().when(QUERY(s.pdn != 0 && s.pd == 0)),
                 PUBLIC(cqn_snd).hex().when(QUERY(s.kind == ObjectKind::Qp && s.send_cq == 0)),
                 PUBLIC(cqn_rcv).hex().when(QUERY(s.kind == ObjectKind::Qp && s.recv_cq == 0)),
                 INNER("srqn_rmpn_xrqn", srqn).as_public().hex().when(QUERY(s.srqn != 0 && s.srq == 0)),
                 INNER("cqe", ring.count).as_public().IF_KIND(Cq), PUBLIC(watched).IF_MADE(Cq),
                 MEMBER(iova).address().IF_FIXED, PUBLIC(length).IF_FIXED, MEMBER(access).any_of(kAccess).IF_FIXED);
#undef IF_MADE
#undef IF_KIND
#undef IF_FIXED
#undef KNOWN

RDMATRACE_STRUCT(kDevxReply, DevxReply, MEMBER(status).one_of(kFirmwareStatus).when(QUERY(s.is_refusal)),
                 PUBLIC(syndrome).hex().when(QUERY(s.is_refusal)),
                 MEMBER(qp_state).one_of(kQpState).when(QUERY(s.has_qp_state)),
                 PUBLIC(hw_sq_wqebb_counter).when(QUERY(s.has_qp_state)),
                 PUBLIC(sw_sq_wqebb_counter).when(QUERY(s.has_qp_state)));

// A umem's `size` is called `length` here, as that of all other registered memory is.
RDMATRACE_STRUCT(kUmemAttr, mlx5dv_devx_umem_in, MEMBER(addr), INNER("length", size).as_public(),
                 MEMBER(access).any_of(kAccess), PUBLIC(pgsz_bitmap).hex(), PUBLIC(comp_mask).hex().selector(),
                 PUBLIC(dmabuf_fd).masked(MLX5DV_UMEM_MASK_DMABUF));
RDMATRACE_STRUCT(kUmemObject, mlx5dv_devx_umem, PUBLIC(umem_id).hex());
RDMATRACE_STRUCT(kUarObject, mlx5dv_devx_uar, PUBLIC(page_id).hex());

}  // namespace rdmatrace::api
