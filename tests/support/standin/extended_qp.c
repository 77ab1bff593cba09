/* The slots of ibv_qp_ex. Those for operations that the device lacks stay NULL. */
#include "provider.h"

/* The request between its builder and its last setter. A batch never leaves the thread that started it. */
static _Thread_local struct {
  struct request request;
  bool is_open;
} draft;

static void close_draft(struct qp* qp) {
  if (!draft.is_open) return;
  draft.is_open = false;
  if (qp->batch_error) return;
  lock();
  qp->batch_error = stage_send(qp, qp->batch_size++, &draft.request.wr);
  unlock();
}

static struct ibv_send_wr* open_draft(struct ibv_qp_ex* qp, enum ibv_wr_opcode opcode) {
  close_draft((struct qp*)qp);
  draft.is_open = true;
  draft.request.wr = (struct ibv_send_wr){
      .wr_id = qp->wr_id, .sg_list = draft.request.sges, .opcode = opcode, .send_flags = qp->wr_flags};
  return &draft.request.wr;
}

static struct ibv_send_wr* open_rdma_draft(struct ibv_qp_ex* qp, enum ibv_wr_opcode opcode, uint32_t rkey,
                                           uint64_t remote_addr) {
  struct ibv_send_wr* wr = open_draft(qp, opcode);
  wr->wr.rdma.rkey = rkey;
  wr->wr.rdma.remote_addr = remote_addr;
  return wr;
}

static void wr_send(struct ibv_qp_ex* qp) { open_draft(qp, IBV_WR_SEND); }

static void wr_send_imm(struct ibv_qp_ex* qp, __be32 imm_data) {
  open_draft(qp, IBV_WR_SEND_WITH_IMM)->imm_data = imm_data;
}

static void wr_rdma_read(struct ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr) {
  open_rdma_draft(qp, IBV_WR_RDMA_READ, rkey, remote_addr);
}

static void wr_rdma_write(struct ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr) {
  open_rdma_draft(qp, IBV_WR_RDMA_WRITE, rkey, remote_addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr, __be32 imm_data) {
  open_rdma_draft(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr)->imm_data = imm_data;
}

static void wr_set_ud_addr(struct ibv_qp_ex* qp, struct ibv_ah* ah, uint32_t remote_qpn, uint32_t remote_qkey) {
  draft.request.wr.wr.ud.ah = ah;
  draft.request.wr.wr.ud.remote_qpn = remote_qpn;
  draft.request.wr.wr.ud.remote_qkey = remote_qkey;
}

static void wr_set_sge_list(struct ibv_qp_ex* qp, size_t num_sge, const struct ibv_sge* sg_list) {
  draft.request.wr.num_sge = (int)num_sge;
  for (size_t i = 0; i < num_sge && i < MAX_SGE; i++) draft.request.sges[i] = sg_list[i];
}

static void wr_set_sge(struct ibv_qp_ex* qp, uint32_t lkey, uint64_t addr, uint32_t length) {
  wr_set_sge_list(qp, 1, &(struct ibv_sge){addr, length, lkey});
}

static void wr_set_inline_data(struct ibv_qp_ex* qp, void* addr, size_t length) {
  memcpy(draft.request.inline_data, addr, length < MAX_INLINE ? length : MAX_INLINE);
  draft.request.wr.send_flags |= IBV_SEND_INLINE;
  wr_set_sge(qp, 0, (uintptr_t)draft.request.inline_data, length);
}

static void forget_batch(struct ibv_qp_ex* extended) {
  struct qp* qp = (struct qp*)extended;
  draft.is_open = false;
  qp->batch_size = 0;
  qp->batch_error = 0;
}

static int wr_complete(struct ibv_qp_ex* extended) {
  struct qp* qp = (struct qp*)extended;
  close_draft(qp);
  if (qp->batch_error) return qp->batch_error;
  lock();
  qp->sends.posted += qp->batch_size;
  run_queues(qp);
  unlock();
  return 0;
}

void install_wr_slots(struct qp* qp) {
  struct ibv_qp_ex* slots = &qp->extended;
  qp->is_extended = true;
  slots->wr_start = forget_batch;
  slots->wr_abort = forget_batch;
  slots->wr_complete = wr_complete;
  slots->wr_send = wr_send;
  slots->wr_send_imm = wr_send_imm;
  slots->wr_set_sge = wr_set_sge;
  slots->wr_set_sge_list = wr_set_sge_list;
  slots->wr_set_inline_data = wr_set_inline_data;
  if (qp->base.qp_type == IBV_QPT_RC) {
    slots->wr_rdma_read = wr_rdma_read;
    slots->wr_rdma_write = wr_rdma_write;
    slots->wr_rdma_write_imm = wr_rdma_write_imm;
  } else {
    slots->wr_set_ud_addr = wr_set_ud_addr;
  }
}
