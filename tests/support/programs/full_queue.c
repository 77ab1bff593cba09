/* Hosts that never poll, and retry a request for ever once their send queue is full. */
#include "loop.h"

static void retry(struct loop* loop, int (*post)(const struct loop*)) {
  while (!post(loop)) continue;
  puts("full");
  fflush(stdout);
  for (;;) post(loop);
}

static int post_one(const struct loop* loop) { return loop_post(loop, IBV_WR_RDMA_WRITE, 1); }

static int post_batch(const struct loop* loop) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop->qp);
  ibv_wr_start(qp);
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_write(qp, loop->mr->rkey, (uintptr_t)loop->buffer + 64);
  ibv_wr_set_sge(qp, loop->mr->lkey, (uintptr_t)loop->buffer, 8);
  return ibv_wr_complete(qp);
}

static void retry_post(char** args) {
  struct loop loop = loop_open();
  retry(&loop, post_one);
}

static void retry_batch(char** args) {
  struct loop loop = loop_open();
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  NEED(loop.qp = ibv_create_qp_ex(loop.context, &attr));
  connect_to_itself(loop.qp);
  retry(&loop, post_batch);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(retry_post), SCENARIO(retry_batch)};
  return RUN_SCENARIO(table, argc, argv);
}
