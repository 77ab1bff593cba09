/* What differs by provider. `dmabuf` runs on Soft-RoCE, and the rest on the simulated card. */
#include "loop.h"

/* Makes a QP of a type ("rc", "ud" or "writes", an RC QP that declares only those) with max_send_wr, max_send_sge and
 * max_inline_data. */
static void ring(char** args) {
  struct loop loop = loop_open();
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, strcmp(args[0], "ud") == 0 ? IBV_QPT_UD : IBV_QPT_RC);
  attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  if (strcmp(args[0], "writes") != 0) attr.comp_mask = IBV_QP_INIT_ATTR_PD;
  attr.cap.max_send_wr = number(args[1]);
  attr.cap.max_send_sge = number(args[2]);
  attr.cap.max_inline_data = number(args[3]);
  exit(ibv_create_qp_ex(loop.context, &attr) ? 0 : 1);
}

/* Unsignalled writes that all have wr_id 0, as NCCL's do. The fourth has an rkey that is no MR's. */
static void equal_ids(char** args) {
  struct loop loop = loop_open();
  for (int i = 0; i < 6; i++) {
    struct ibv_send_wr wr = {.sg_list = &(struct ibv_sge){(uintptr_t)loop.buffer, 8, loop.mr->lkey},
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma = {(uintptr_t)loop.buffer + 64, i == 3 ? 0xbad00 : loop.mr->rkey}};
    struct ibv_send_wr* bad_wr;
    NEED(!ibv_post_send(loop.qp, &wr, &bad_wr));
  }
  puts(ibv_wc_status_str(await_completion(loop.cq).status));
}

/* Registers standard input as a dma-buf. */
static void dmabuf(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  NEED(!ibv_reg_dmabuf_mr(loop.pd, 0, LOOP_BUFFER, 0, 0, IBV_ACCESS_LOCAL_WRITE));
  puts(errno_name(errno));
  exit(1);
}

static void set_counter(const char* path, int value) {
  FILE* file = fopen(path, "w");
  NEED(file && fprintf(file, "%d\n", value) > 0 && !fclose(file));
}

/* Writes another value into a counter's file at each step, so that the trace shows when the file was read. */
static void counters(char** args) {
  set_counter(args[0], 1);
  struct ibv_context* context = ibv_open_device(first_device());
  set_counter(args[0], 10);
  struct loop loop = loop_on(context);
  set_counter(args[0], 100);
  NEED(ibv_alloc_pd(context));
  loop_on(ibv_open_device(first_device()));

  struct ibv_cq_ex* cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 8});
  NEED(cq);
  loop.cq = ibv_cq_ex_to_cq(cq);
  struct ibv_qp_init_attr attr = loop_qp_attr(&loop, IBV_QPT_RC);
  NEED(loop.qp = ibv_create_qp(loop.pd, &attr));
  connect_qp(loop.qp, own_path(context), loop.qp->qp_num + 1000, 0);
  NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, 1));
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT) continue;
  puts(ibv_wc_status_str(cq->status));
  set_counter(args[0], 1010);
  ibv_end_poll(cq);
  set_counter(args[0], 10000);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(ring), SCENARIO(equal_ids), SCENARIO(dmabuf), SCENARIO(counters)};
  return RUN_SCENARIO(table, argc, argv);
}
