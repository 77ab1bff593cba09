/* Completions whose undefined fields hold something. It runs on the simulated card, as RoCE. */
#include <unistd.h>

#include "loop.h"

enum { LEFTOVER = 'Z', QKEY = 0x1111 };

/* Polls `count` completions, at most `room` at a time, into memory that the program has used before. */
static void poll_into_used_memory(struct ibv_cq* cq, int count, int room) {
  struct ibv_wc wc[LOOP_DEPTH];
  while (count > 0) {
    memset(wc, LEFTOVER, sizeof wc);
    int polled = ibv_poll_cq(cq, room, wc);
    NEED(polled >= 0);
    count -= polled;
  }
}

/* A write, a read, a message and a write that fails, with wr_ids 1 to 5. The argument is the room of each poll. */
static void leftovers(char** args) {
  struct loop loop = loop_open();
  NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, 1) && !loop_post(&loop, IBV_WR_RDMA_READ, 2));
  NEED(!loop_post_recv(&loop, 3) && !loop_post(&loop, IBV_WR_SEND, 4));
  struct ibv_send_wr wr = {.wr_id = 5,
                           .sg_list = &(struct ibv_sge){(uintptr_t)loop.buffer, 8, loop.mr->lkey + 1},
                           .num_sge = 1,
                           .opcode = IBV_WR_RDMA_WRITE};
  struct ibv_send_wr* bad_wr;
  NEED(!ibv_post_send(loop.qp, &wr, &bad_wr));
  /* Lets the card get ahead, so that a poll with room finds several. */
  usleep(100000);
  poll_into_used_memory(loop.cq, 5, (int)number(args[0]));
}

static struct ibv_qp* add_qp(const struct loop* loop, enum ibv_qp_type type) {
  struct ibv_qp_init_attr attr = loop_qp_attr(loop, type);
  struct ibv_qp* qp = ibv_create_qp(loop->pd, &attr);
  NEED(qp);
  connect_to_itself(qp);
  return qp;
}

/* A datagram on an extended CQ that does not say which QP a completion is of. With "mixed", an RC QP shares the CQ. */
static void anonymous_datagram(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  struct ibv_cq_ex* cq =
      ibv_create_cq_ex(loop.context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_EX_WITH_SRC_QP});
  NEED(cq);
  loop.cq = ibv_cq_ex_to_cq(cq);
  if (strcmp(args[0], "mixed") == 0) add_qp(&loop, IBV_QPT_RC);
  struct ibv_qp* sender = add_qp(&loop, IBV_QPT_UD);
  loop.qp = add_qp(&loop, IBV_QPT_UD);

  struct ibv_ah_attr path = own_path(loop.context);
  struct ibv_send_wr wr = {.sg_list = &(struct ibv_sge){(uintptr_t)loop.buffer, 8, loop.mr->lkey},
                           .num_sge = 1,
                           .opcode = IBV_WR_SEND,
                           .wr.ud = {ibv_create_ah(loop.pd, &path), loop.qp->qp_num, QKEY}};
  struct ibv_send_wr* bad_wr;
  NEED(!loop_post_recv(&loop, 9) && !ibv_post_send(sender, &wr, &bad_wr));
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT) usleep(100);
  NEED(cq->status == IBV_WC_SUCCESS && ibv_wc_read_src_qp(cq) == sender->qp_num);
  ibv_end_poll(cq);
  printf("%u\n", sender->qp_num);
}

int main(int argc, char** argv) {
  static const struct scenario scenarios[] = {SCENARIO(leftovers), SCENARIO(anonymous_datagram)};
  return RUN_SCENARIO(scenarios, argc, argv);
}
