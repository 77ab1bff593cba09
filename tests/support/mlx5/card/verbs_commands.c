// The kernel's verbs commands, in the layouts of <rdma/ib_user_verbs.h> and <rdma/mlx5-abi.h>.
#include <errno.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <rdma/mlx5-abi.h>
#include <string.h>

#include "commands.h"
#include "events.h"
#include "host.h"
#include "qp_state.h"

enum { MAX_WR = 32768, MAX_CQE = (1 << 22) - 1, MAX_RD_ATOMIC = 16, COMPLETION_VECTORS = 8, GID_TABLE_SIZE = 8 };
static const uint64_t NODE_GUID = 0x0002c90300000001;

// Writes one of a command's two answers, which is a struct of this type.
#define ANSWER(place, type, ...) (*(struct type*)(place) = (struct type){__VA_ARGS__})

static bool owns(const struct command* command, uint32_t handle, enum kind kind) {
  return find_own_object(command->context, handle, kind) != NULL;
}

static int get_context(const struct command* command) {
  const int async_fd = open_event_file();
  if (async_fd < 0) return -async_fd;
  descriptor_of(command->context)->async_fd = async_fd;
  ANSWER(command->out, ib_uverbs_get_context_resp, .async_fd = async_fd, .num_comp_vectors = COMPLETION_VECTORS);
  // With tot_bfregs left 0, the library asks for each UAR page by ioctl.
  ANSWER(command->driver_out, mlx5_ib_alloc_ucontext_resp, .qp_tab_size = 1 << 17, .bf_reg_size = 512,
         .cache_line_size = 64, .max_sq_desc_sz = MAX_WQE_SIZE, .max_rq_desc_sz = 512, .max_send_wqebb = MAX_WR,
         .max_recv_wr = MAX_WR, .max_srq_recv_wr = MAX_WR, .num_ports = 1,
         .response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp), .cqe_version = 1,
         .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH, .log_uar_size = 12,
         .num_uars_per_page = 1);
  return 0;
}

// A ConnectX-5, with firmware 16.35.1012.
static int query_device(const struct command* command) {
  struct ib_uverbs_ex_query_device_resp* out = command->out;
  ANSWER(&out->base, ib_uverbs_query_device_resp, .fw_ver = 16ULL << 32 | 35 << 16 | 1012,
         .node_guid = htobe64(NODE_GUID), .sys_image_guid = htobe64(NODE_GUID), .max_mr_size = UINT64_MAX,
         .page_size_cap = ~0xfffULL, .vendor_id = 0x02c9, .vendor_part_id = 4119, .max_qp = 1 << 17,
         .max_qp_wr = MAX_WR, .max_sge = 30, .max_sge_rd = 30, .max_cq = 1 << 24,
         .device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN, .max_cqe = MAX_CQE,
         .max_mr = 1 << 24, .max_pd = 1 << 23, .max_qp_rd_atom = MAX_RD_ATOMIC, .max_res_rd_atom = 1 << 21,
         .max_qp_init_rd_atom = MAX_RD_ATOMIC, .atomic_cap = IBV_ATOMIC_HCA, .max_ah = INT_MAX, .max_srq = 1 << 23,
         .max_srq_wr = MAX_WR - 1, .max_srq_sge = 31, .max_pkeys = 1, .local_ca_ack_delay = 16, .phys_port_cnt = 1);
  out->response_length = sizeof *out;
  out->timestamp_mask = INT64_MAX;
  out->hca_core_clock = 1000000;  // In kHz, so timestamps are nanoseconds.
  ANSWER(command->driver_out, mlx5_ib_query_device_resp, .response_length = sizeof(struct mlx5_ib_query_device_resp));
  return 0;
}

static int query_port(const struct command* command) {
  enum { WIDTH_4X = 2, SPEED_EDR = 32, LINK_UP = 5 };
  const struct ib_uverbs_query_port* in = command->in;
  if (in->port_num != 1) return EINVAL;
  const uint16_t lid = is_roce ? 0 : PORT_LID;
  ANSWER(command->out, ib_uverbs_query_port_resp, .max_msg_sz = 1 << 30, .gid_tbl_len = GID_TABLE_SIZE,
         .pkey_tbl_len = 1, .lid = lid, .sm_lid = lid, .state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096,
         .active_mtu = IBV_MTU_4096, .max_vl_num = 3, .active_width = WIDTH_4X, .active_speed = SPEED_EDR,
         .phys_state = LINK_UP, .flags = is_roce ? IBV_QPF_GRH_REQUIRED : 0,
         .link_layer = is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND);
  return 0;
}

static int alloc_pd(const struct command* command) {
  const uint32_t id = id_of(create_object(command->context, KIND_PD));
  ANSWER(command->out, ib_uverbs_alloc_pd_resp, .pd_handle = id);
  ANSWER(command->driver_out, mlx5_ib_alloc_pd_resp, .pdn = id);
  return 0;
}

static int reg_mr(const struct command* command) {
  static uint32_t registrations;
  const struct ib_uverbs_reg_mr* in = command->in;
  const uint32_t access = in->access_flags;
  const bool peers_write = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
  if (access & IBV_ACCESS_ON_DEMAND) return EOPNOTSUPP;
  if (!owns(command, in->pd_handle, KIND_PD) || (peers_write && !(access & IBV_ACCESS_LOCAL_WRITE))) return EINVAL;
  const int error = check_pinnable(in->start, in->length, access);
  if (error) return error;

  struct object* mkey = create_object(command->context, KIND_MKEY);
  // The low byte varies, so that a stale key is unlikely to match once its id is reused.
  const uint32_t key = id_of(mkey) << 8 | ++registrations % 251;
  mkey->uses[USE_PD] = in->pd_handle;
  mkey->memory =
      (struct memory){.address = in->start, .iova = in->hca_va, .length = in->length, .key = key, .access = access};
  ANSWER(command->out, ib_uverbs_reg_mr_resp, .mr_handle = id_of(mkey), .lkey = key, .rkey = key);
  return 0;
}

static int create_comp_channel(const struct command* command) {
  const int fd = open_event_file();
  if (fd < 0) return -fd;
  ANSWER(command->out, ib_uverbs_create_comp_channel_resp, .fd = fd);
  return 0;
}

static int create_cq(const struct command* command, const struct ib_uverbs_ex_create_cq* in) {
  const struct mlx5_ib_create_cq* driver = command->driver_in;
  if (in->cqe > MAX_CQE || in->comp_vector >= COMPLETION_VECTORS) return EINVAL;
  struct object* cq = create_object(command->context, KIND_CQ);
  cq->cookie = in->user_handle;
  cq->channel = in->comp_channel;
  cq->doorbell = driver->db_addr;
  cq->cq = (struct cq){.ring = {.base = driver->buf_addr, .count = in->cqe + 1, .stride = driver->cqe_size},
                       .may_overrun = in->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN};
  disarm_cq(cq);
  ANSWER(command->out, ib_uverbs_ex_create_cq_resp, .base = {.cq_handle = id_of(cq), .cqe = in->cqe},
         .response_length = sizeof(struct ib_uverbs_ex_create_cq_resp));
  ANSWER(command->driver_out, mlx5_ib_create_cq_resp, .cqn = id_of(cq));
  return 0;
}

static int create_qp(const struct command* command, const struct ib_uverbs_ex_create_qp* in) {
  const struct mlx5_ib_create_qp* driver = command->driver_in;
  if (in->qp_type != IBV_QPT_RC && in->qp_type != IBV_QPT_UC && in->qp_type != IBV_QPT_UD) return EOPNOTSUPP;
  if (!owns(command, in->pd_handle, KIND_PD) || !owns(command, in->send_cq_handle, KIND_CQ) ||
      !owns(command, in->recv_cq_handle, KIND_CQ) || (in->is_srq && !owns(command, in->srq_handle, KIND_SRQ)))
    return EINVAL;
  struct object* qp = create_object(command->context, KIND_QP);
  qp->uses[USE_PD] = in->pd_handle;
  qp->uses[USE_SEND_CQ] = in->send_cq_handle;
  qp->uses[USE_RECV_CQ] = in->recv_cq_handle;
  qp->uses[USE_SRQ] = in->is_srq ? in->srq_handle : 0;
  qp->cookie = in->user_handle;
  qp->doorbell = driver->db_addr;
  // One buffer holds the receive queue, then the send queue.
  const struct ring rq = {
      .base = driver->buf_addr, .count = driver->rq_wqe_count, .stride = 1U << driver->rq_wqe_shift};
  const struct ring sq = {
      .base = rq.base + rq.count * rq.stride, .count = driver->sq_wqe_count, .stride = WQE_BLOCK_SIZE};
  qp->qp = (struct qp){.sq = sq,
                       .rq = rq,
                       .type = in->qp_type,
                       .user_index = driver->uidx,
                       .scatters_to_cqe = driver->flags & MLX5_QP_FLAG_SCATTER_CQE && in->qp_type != IBV_QPT_UD};
  struct ib_uverbs_ex_create_qp_resp* out = command->out;
  ANSWER(&out->base, ib_uverbs_create_qp_resp, .qp_handle = id_of(qp), .qpn = id_of(qp), .max_send_wr = in->max_send_wr,
         .max_recv_wr = in->max_recv_wr, .max_send_sge = in->max_send_sge, .max_recv_sge = in->max_recv_sge,
         .max_inline_data = in->max_inline_data);
  out->response_length = sizeof *out;
  return 0;
}

static int check_address(const struct ib_uverbs_qp_dest* address) {
  const int gid_count = is_roce ? 4 : 1;
  if (address->port_num != 1 || (is_roce && !address->is_global)) return EINVAL;
  if (address->is_global && address->sgid_index >= gid_count)
    return address->sgid_index < GID_TABLE_SIZE ? ENODATA : EINVAL;
  return is_roce && !is_own_address(address) ? ETIMEDOUT : 0;  // No neighbour answers.
}

static int modify_qp(const struct command* command) {
  const struct ib_uverbs_modify_qp* in = command->in;
  struct object* qp = find_own_object(command->context, in->qp_handle, KIND_QP);
  if (!qp) return EINVAL;
  const uint32_t mask = in->attr_mask;
  const int error = mask & IBV_QP_AV ? check_address(&in->dest) : 0;
  if (error) return error;

  const uint32_t from = qp->qp.attr.qp_state;
  const uint32_t to = mask & IBV_QP_STATE ? in->qp_state : from;
  if (!is_valid_transition(from, to)) return EINVAL;
  if (to != from && required_attributes(qp->qp.type, to) & ~mask) return EINVAL;
  if (mask & IBV_QP_PORT && in->port_num != 1) return EINVAL;
  if (mask & IBV_QP_PKEY_INDEX && in->pkey_index != 0) return EINVAL;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC && in->max_rd_atomic > MAX_RD_ATOMIC) return EINVAL;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC && in->max_dest_rd_atomic > MAX_RD_ATOMIC) return EINVAL;
  change_qp(qp, in);
  return 0;
}

static int query_qp(const struct command* command) {
  const struct ib_uverbs_query_qp* in = command->in;
  const struct object* qp = find_own_object(command->context, in->qp_handle, KIND_QP);
  if (!qp) return EINVAL;
  const struct ib_uverbs_modify_qp* attr = &qp->qp.attr;
  ANSWER(command->out, ib_uverbs_query_qp_resp, .qp_state = attr->qp_state, .cur_qp_state = attr->qp_state,
         .dest = attr->dest, .qkey = attr->qkey, .rq_psn = attr->rq_psn, .sq_psn = attr->sq_psn,
         .dest_qp_num = attr->dest_qp_num, .qp_access_flags = attr->qp_access_flags, .pkey_index = attr->pkey_index,
         .path_mtu = attr->path_mtu, .port_num = attr->port_num, .max_rd_atomic = attr->max_rd_atomic,
         .max_dest_rd_atomic = attr->max_dest_rd_atomic, .min_rnr_timer = attr->min_rnr_timer, .timeout = attr->timeout,
         .retry_cnt = attr->retry_cnt, .rnr_retry = attr->rnr_retry, .max_recv_wr = qp->qp.rq.count);
  return 0;
}

static int create_xsrq(const struct command* command, const struct ib_uverbs_create_xsrq* in) {
  const struct mlx5_ib_create_srq* driver = command->driver_in;
  if (in->srq_type != IBV_SRQT_BASIC) return EOPNOTSUPP;
  if (!owns(command, in->pd_handle, KIND_PD)) return EINVAL;
  struct object* srq = create_object(command->context, KIND_SRQ);
  srq->uses[USE_PD] = in->pd_handle;
  srq->cookie = in->user_handle;
  srq->doorbell = driver->db_addr;
  // An entry is a link and the scatter segments, 16 bytes each, rounded up to a power of two.
  uint32_t stride = 32;
  while (stride < 16 * (1 + in->max_sge)) stride *= 2;
  srq->srq = (struct srq){.ring = {.base = driver->buf_addr, .count = in->max_wr + 1, .stride = stride}};
  ANSWER(command->out, ib_uverbs_create_srq_resp, .srq_handle = id_of(srq), .max_wr = in->max_wr,
         .max_sge = in->max_sge, .srqn = id_of(srq));
  ANSWER(command->driver_out, mlx5_ib_create_srq_resp, .srqn = id_of(srq));
  return 0;
}

static int create_srq(const struct command* command) {
  const struct ib_uverbs_create_srq* in = command->in;
  const struct ib_uverbs_create_xsrq extended = {.user_handle = in->user_handle,
                                                 .srq_type = IBV_SRQT_BASIC,
                                                 .pd_handle = in->pd_handle,
                                                 .max_wr = in->max_wr,
                                                 .max_sge = in->max_sge};
  return create_xsrq(command, &extended);
}

static int modify_srq(const struct command* command) {
  const struct ib_uverbs_modify_srq* in = command->in;
  struct object* srq = find_own_object(command->context, in->srq_handle, KIND_SRQ);
  if (!srq || in->attr_mask != IBV_SRQ_LIMIT) return EINVAL;
  srq->srq.limit = in->srq_limit;
  return 0;
}

static int create_ah(const struct command* command) {
  const struct ib_uverbs_create_ah* in = command->in;
  struct ib_uverbs_qp_dest address = {
      .sgid_index = in->attr.grh.sgid_index, .is_global = in->attr.is_global, .port_num = in->attr.port_num};
  memcpy(address.dgid, in->attr.grh.dgid, GID_SIZE);
  const int error = check_address(&address);
  if (error) return error;
  struct object* ah = create_object(command->context, KIND_AH);
  ah->uses[USE_PD] = in->pd_handle;
  ANSWER(command->out, ib_uverbs_create_ah_resp, .ah_handle = id_of(ah));
  ANSWER(command->driver_out, mlx5_ib_create_ah_resp,
         .response_length = offsetof(struct mlx5_ib_create_ah_resp, reserved), .dmac = {2, 0, 0, 0, 0, 1});
  return 0;
}

// The commands for a PD, an MR and an AH hold only the handle.
static int destroy_plain(const struct command* command, enum kind kind) {
  const struct ib_uverbs_dealloc_pd* in = command->in;
  return destroy_object(find_own_object(command->context, in->pd_handle, kind));
}

// The commands for a CQ, a QP and an SRQ have one layout, and so have the answers for the last two.
static int destroy_queue(const struct command* command, enum kind kind) {
  const struct ib_uverbs_destroy_qp* in = command->in;
  struct object* queue = find_own_object(command->context, in->qp_handle, kind);
  const int error = destroy_object(queue);
  if (error) return error;
  if (kind == KIND_CQ)
    ANSWER(command->out, ib_uverbs_destroy_cq_resp, .comp_events_reported = settle_completion_events(queue),
           .async_events_reported = settle_async_events(queue));
  else
    ANSWER(command->out, ib_uverbs_destroy_qp_resp, .events_reported = settle_async_events(queue));
  return 0;
}

int run_verbs_command(uint32_t number, const struct command* command) {
  // A plain create command is the extended one with a response address in front, and no flags behind.
  const bool is_extended = number & IB_USER_VERBS_CMD_FLAG_EXTENDED;
  const void* as_extended = (const uint8_t*)command->in + (is_extended ? 0 : sizeof(uint64_t));
  switch (number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: return get_context(command);
    case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device(command);
    case IB_USER_VERBS_CMD_QUERY_PORT: return query_port(command);
    case IB_USER_VERBS_CMD_ALLOC_PD: return alloc_pd(command);
    case IB_USER_VERBS_CMD_REG_MR: return reg_mr(command);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: return create_comp_channel(command);
    case IB_USER_VERBS_CMD_CREATE_CQ: return create_cq(command, as_extended);
    case IB_USER_VERBS_CMD_CREATE_QP: return create_qp(command, as_extended);
    case IB_USER_VERBS_CMD_MODIFY_QP: return modify_qp(command);
    case IB_USER_VERBS_CMD_QUERY_QP: return query_qp(command);
    case IB_USER_VERBS_CMD_CREATE_SRQ: return create_srq(command);
    case IB_USER_VERBS_CMD_CREATE_XSRQ: return create_xsrq(command, command->in);
    case IB_USER_VERBS_CMD_MODIFY_SRQ: return modify_srq(command);
    case IB_USER_VERBS_CMD_CREATE_AH: return create_ah(command);
    case IB_USER_VERBS_CMD_DEALLOC_PD: return destroy_plain(command, KIND_PD);
    case IB_USER_VERBS_CMD_DEREG_MR: return destroy_plain(command, KIND_MKEY);
    case IB_USER_VERBS_CMD_DESTROY_AH: return destroy_plain(command, KIND_AH);
    case IB_USER_VERBS_CMD_DESTROY_CQ: return destroy_queue(command, KIND_CQ);
    case IB_USER_VERBS_CMD_DESTROY_QP: return destroy_queue(command, KIND_QP);
    case IB_USER_VERBS_CMD_DESTROY_SRQ: return destroy_queue(command, KIND_SRQ);
    case IB_USER_VERBS_EX_CMD_MODIFY_CQ: return 0;  // Event moderation, which has no effect here.
    default: return EOPNOTSUPP;
  }
}
