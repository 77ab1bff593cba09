#include "loop.h"

enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

struct ibv_device* first_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  NEED(devices && devices[0]);
  return devices[0];
}

struct loop loop_on(struct ibv_context* context) {
  struct loop loop = {.context = context, .buffer = calloc(1, LOOP_BUFFER)};
  NEED(context);
  NEED(loop.pd = ibv_alloc_pd(context));
  /* The parentheses keep the header's macro from choosing between this and ibv_reg_mr_iova2. */
  NEED(loop.mr = (ibv_reg_mr)(loop.pd, loop.buffer, LOOP_BUFFER, ACCESS));
  return loop;
}

struct loop loop_open(void) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  return loop;
}

void loop_close(struct loop* loop) {
  loop_remove_qp(loop);
  NEED(!ibv_dereg_mr(loop->mr));
  NEED(!ibv_dealloc_pd(loop->pd));
  NEED(!ibv_close_device(loop->context));
  free(loop->buffer);
}

void loop_add_qp(struct loop* loop, uint8_t rnr_retry) {
  if (!loop->cq) NEED(loop->cq = ibv_create_cq(loop->context, 2 * LOOP_DEPTH, NULL, NULL, 0));
  struct ibv_qp_init_attr attr = loop_qp_attr(loop, IBV_QPT_RC);
  NEED(loop->qp = ibv_create_qp(loop->pd, &attr));
  connect_qp(loop->qp, own_path(loop->context), loop->qp->qp_num, rnr_retry);
}

void loop_remove_qp(struct loop* loop) {
  NEED(!ibv_destroy_qp(loop->qp));
  NEED(!ibv_destroy_cq(loop->cq));
  loop->qp = NULL;
  loop->cq = NULL;
}

struct ibv_qp_init_attr loop_qp_attr(const struct loop* loop, enum ibv_qp_type type) {
  return (struct ibv_qp_init_attr){
      .send_cq = loop->cq,
      .recv_cq = loop->cq,
      .cap = {.max_send_wr = LOOP_DEPTH, .max_recv_wr = LOOP_DEPTH, .max_send_sge = 2, .max_recv_sge = 2},
      .qp_type = type};
}

struct ibv_qp_init_attr_ex loop_qp_attr_ex(const struct loop* loop, enum ibv_qp_type type) {
  return (struct ibv_qp_init_attr_ex){.send_cq = loop->cq,
                                      .recv_cq = loop->cq,
                                      .cap = loop_qp_attr(loop, type).cap,
                                      .qp_type = type,
                                      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                      .pd = loop->pd,
                                      .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE};
}

struct ibv_ah_attr own_path(struct ibv_context* context) {
  struct ibv_ah_attr path = {.grh = {.sgid_index = LOOP_GID_INDEX, .hop_limit = 64}, .is_global = 1, .port_num = 1};
  NEED(!ibv_query_gid(context, 1, LOOP_GID_INDEX, &path.grh.dgid));
  return path;
}

void connect_qp(struct ibv_qp* qp, struct ibv_ah_attr path, uint32_t dest_qp_num, uint8_t rnr_retry) {
  static const int rc_masks[] = {
      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};
  static const int datagram_masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
  const int* masks = qp->qp_type == IBV_QPT_RC ? rc_masks : datagram_masks;
  struct ibv_qp_attr attr = {.path_mtu = IBV_MTU_1024,
                             .qkey = 0x1111,
                             .dest_qp_num = dest_qp_num,
                             .qp_access_flags = ACCESS,
                             .ah_attr = path,
                             .max_rd_atomic = 1,
                             .max_dest_rd_atomic = 1,
                             .min_rnr_timer = 1,
                             .port_num = 1,
                             .timeout = 14,
                             .retry_cnt = 7,
                             .rnr_retry = rnr_retry};
  for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
    NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]));
}

void connect_to_itself(struct ibv_qp* qp) { connect_qp(qp, own_path(qp->context), qp->qp_num, RNR_RETRY_FOR_EVER); }

static int post(const struct loop* loop, enum ibv_wr_opcode opcode, uint64_t wr_id, size_t offset, uint32_t length) {
  struct ibv_sge sge = {(uintptr_t)loop->buffer + offset, length, loop->mr->lkey};
  struct ibv_send_wr wr = {.wr_id = wr_id,
                           .sg_list = &sge,
                           .num_sge = 1,
                           .opcode = opcode,
                           .send_flags = IBV_SEND_SIGNALED,
                           .wr.rdma = {(uintptr_t)loop->buffer + 64, loop->mr->rkey}};
  struct ibv_send_wr* bad_wr;
  return ibv_post_send(loop->qp, &wr, &bad_wr);
}

int loop_post(const struct loop* loop, enum ibv_wr_opcode opcode, uint64_t wr_id) {
  return post(loop, opcode, wr_id, 0, 8);
}

int loop_post_overrun(const struct loop* loop, uint64_t wr_id) {
  return post(loop, IBV_WR_RDMA_WRITE, wr_id, LOOP_BUFFER - 64, 128);
}

int loop_post_recv(const struct loop* loop, uint64_t wr_id) {
  struct ibv_sge sge = {(uintptr_t)loop->buffer + 1024, 256, loop->mr->lkey};
  struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
  struct ibv_recv_wr* bad_wr;
  return ibv_post_recv(loop->qp, &wr, &bad_wr);
}

struct ibv_wc await_completion(struct ibv_cq* cq) {
  struct ibv_wc wc = {0};
  int count = 0;
  while (count == 0) count = ibv_poll_cq(cq, 1, &wc);
  NEED(count == 1);
  return wc;
}

void loop_writes(const struct loop* loop, uint64_t first_id, uint64_t count) {
  for (uint64_t id = first_id; id < first_id + count; id++) {
    NEED(!loop_post(loop, IBV_WR_RDMA_WRITE, id));
    struct ibv_wc wc = await_completion(loop->cq);
    NEED(wc.wr_id == id && wc.status == IBV_WC_SUCCESS);
  }
}

void short_session(uint64_t count) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, count);
  loop_close(&loop);
}

void refused_registration(const struct loop* loop, size_t length) {
  NEED(!(ibv_reg_mr)(loop->pd, loop->buffer, length, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
}
