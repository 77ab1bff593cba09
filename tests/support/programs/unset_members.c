/* Posts a request of every opcode with only the members that it needs. The others hold the letter Z, as do the
 * messages. It takes the kind of QP, `rc` or `ud`, and posts each request alone and in a chain. */
#include "loop.h"

static void describe(struct ibv_send_wr* wr, struct ibv_sge* sge, const struct loop* loop, struct ibv_ah* ah) {
  const enum ibv_wr_opcode opcode = wr->opcode;
  const int is_message = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
  sge->addr = (uintptr_t)loop->buffer;
  sge->length = 8;
  if (!(wr->send_flags & IBV_SEND_INLINE)) sge->lkey = loop->mr->lkey;
  if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) wr->imm_data = 1;
  if (opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_LOCAL_INV) wr->invalidate_rkey = 2;
  if (is_message && ah) {
    wr->wr.ud.ah = ah;
    wr->wr.ud.remote_qpn = loop->qp->qp_num;
    wr->wr.ud.remote_qkey = 0x1111;
  } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr->wr.atomic.remote_addr = sge->addr;
    wr->wr.atomic.rkey = loop->mr->rkey;
    wr->wr.atomic.compare_add = 3;
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP) wr->wr.atomic.swap = 4;
  } else if (opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV) {
    /* These have no buffers, so sg_list may be left pointing at anything. */
    wr->sg_list = (struct ibv_sge*)loop->buffer;
    if (opcode == IBV_WR_BIND_MW) memset(&wr->bind_mw, 0, sizeof wr->bind_mw);
  } else if (!is_message) {
    wr->wr.rdma.remote_addr = sge->addr;
    wr->wr.rdma.rkey = loop->mr->rkey;
  }
}

static void post(struct loop* loop, enum ibv_qp_type type, enum ibv_wr_opcode opcode, unsigned flags, int length) {
  struct ibv_qp_init_attr attr = loop_qp_attr(loop, type);
  attr.cap.max_inline_data = 8;
  NEED(loop->qp = ibv_create_qp(loop->pd, &attr));
  connect_to_itself(loop->qp);
  struct ibv_ah_attr path = own_path(loop->context);
  struct ibv_ah* ah = type == IBV_QPT_UD ? ibv_create_ah(loop->pd, &path) : NULL;
  /* The first post on a QP takes the general path, and the second the short one. */
  for (int round = 0; round < 2; round++) {
    struct ibv_send_wr chain[2];
    struct ibv_sge sge;
    memset(chain, 'Z', sizeof chain);
    memset(&sge, 'Z', sizeof sge);
    for (struct ibv_send_wr* wr = chain; wr < chain + length; wr++) {
      wr->wr_id = 1;
      wr->next = wr + 1 < chain + length ? wr + 1 : NULL;
      wr->sg_list = &sge;
      wr->num_sge = 1;
      wr->opcode = opcode;
      wr->send_flags = flags;
      describe(wr, &sge, loop, ah);
    }
    struct ibv_send_wr* bad_wr;
    ibv_post_send(loop->qp, chain, &bad_wr);
  }
}

int main(int argc, char** argv) {
  NEED(argc == 2);
  struct loop loop = loop_on(ibv_open_device(first_device()));
  NEED(loop.cq = ibv_create_cq(loop.context, 256, NULL, NULL, 0));
  memset(loop.buffer, 'Z', LOOP_BUFFER);
  const enum ibv_qp_type type = strcmp(argv[1], "ud") == 0 ? IBV_QPT_UD : IBV_QPT_RC;
  for (int length = 1; length <= 2; length++) {
    for (enum ibv_wr_opcode opcode = 0; opcode <= IBV_WR_SEND_WITH_INV; opcode++) {
      post(&loop, type, opcode, 0, length);
      if (opcode <= IBV_WR_SEND_WITH_IMM) post(&loop, type, opcode, IBV_SEND_INLINE, length);
    }
  }
  puts("done");
}
