/* Healthy traffic of each shape that the tracer has an encoder for. */
#include <unistd.h>

#include "loop.h"

/* writes COUNT [STATUS] */
static void writes(char** args) {
  short_session(number(args[0]));
  puts("done");
  exit(args[1] ? (int)number(args[1]) : 0);
}

/* Makes five writes, then waits for the end of its standard input. */
static void wait_for_input(char** args) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 5);
  puts("waiting");
  while (getchar() != EOF) continue;
  loop_writes(&loop, 6, 5);
  loop_close(&loop);
}

/* For a stand-in that is set to fail the request. */
static void fail_and_wait(char** args) {
  struct loop loop = loop_open();
  NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, 1) && await_completion(loop.cq).status);
  puts("waiting");
  while (getchar() != EOF) continue;
}

static void chain(char** args) {
  struct loop loop = loop_open();
  uint64_t base = (uintptr_t)loop.buffer;
  struct ibv_sge sges[] = {{base, 5, loop.mr->lkey}, {base + 100, 7, loop.mr->lkey}};
  struct ibv_send_wr wrs[] = {
      {.wr_id = 1, .next = &wrs[1], .sg_list = sges, .num_sge = 2, .opcode = IBV_WR_RDMA_WRITE},
      {.wr_id = 2, .next = &wrs[2], .sg_list = sges, .num_sge = 1, .opcode = IBV_WR_RDMA_READ},
      {.wr_id = UINT64_MAX, .sg_list = sges, .num_sge = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}};
  struct ibv_send_wr* bad_wr;
  wrs[0].wr.rdma.remote_addr = wrs[1].wr.rdma.remote_addr = base + 2048;
  wrs[0].wr.rdma.rkey = wrs[1].wr.rdma.rkey = loop.mr->rkey;
  memcpy(loop.buffer, "QUIET", sizeof "QUIET");
  memcpy(loop.buffer + 100, "PAYLOAD", sizeof "PAYLOAD");

  NEED(!loop_post_recv(&loop, 9));
  NEED(!ibv_post_send(loop.qp, wrs, &bad_wr));
  await_completion(loop.cq);
  await_completion(loop.cq);
  printf("received %s, wrote %s\n", loop.buffer + 1024, loop.buffer + 2048);
}

/* extended WC_FLAGS: a send through ibv_wr_*, polled from an extended CQ of which only wr_id and status are read. */
static void extended(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  struct ibv_cq_ex* cq =
      ibv_create_cq_ex(loop.context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = number(args[0])});
  NEED(loop.cq = ibv_cq_ex_to_cq(cq));
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  NEED(loop.qp = ibv_create_qp_ex(loop.context, &attr));
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  connect_to_itself(loop.qp);

  NEED(!loop_post_recv(&loop, 9));
  ibv_wr_start(qp);
  qp->wr_id = 7;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_send(qp);
  ibv_wr_set_sge(qp, loop.mr->lkey, (uintptr_t)loop.buffer, 24);
  NEED(!ibv_wr_complete(qp));

  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) continue;
  do printf("wr_id %lu status %d\n", cq->wr_id, cq->status);
  while (!ibv_next_poll(cq));
  ibv_end_poll(cq);
  printf("read_qp_num %s, read_byte_len %s\n", cq->read_qp_num ? "set" : "NULL", cq->read_byte_len ? "set" : "NULL");
}

/* conversions COUNT: converts one QP that often, as a program does that converts it before each post. */
static void conversions(char** args) {
  struct loop loop = loop_open();
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  NEED(loop.qp = ibv_create_qp_ex(loop.context, &attr));
  for (long i = number(args[0]); i > 0; i--) NEED(&ibv_qp_to_qp_ex(loop.qp)->qp_base == loop.qp);
}

static void datagram(char** args) {
  struct loop sender = loop_on(ibv_open_device(first_device()));
  NEED(sender.cq = ibv_create_cq(sender.context, 8, NULL, NULL, 0));
  struct loop receiver = sender;
  struct ibv_qp_init_attr attr = loop_qp_attr(&sender, IBV_QPT_UD);
  NEED((sender.qp = ibv_create_qp(sender.pd, &attr)) && (receiver.qp = ibv_create_qp(sender.pd, &attr)));
  connect_to_itself(sender.qp);
  connect_to_itself(receiver.qp);

  struct ibv_ah_attr path = own_path(sender.context);
  struct ibv_sge sge = {(uintptr_t)sender.buffer, 8, sender.mr->lkey};
  struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct ibv_send_wr* bad_wr;
  wr.wr.ud.ah = ibv_create_ah(sender.pd, &path);
  wr.wr.ud.remote_qpn = receiver.qp->qp_num;
  wr.wr.ud.remote_qkey = 0x1111;
  NEED(!loop_post_recv(&receiver, 9) && !ibv_post_send(sender.qp, &wr, &bad_wr));
  struct ibv_wc wc = await_completion(sender.cq);
  printf("qp_num %#x src_qp %#x byte_len %u\n", wc.qp_num, wc.src_qp, wc.byte_len);
}

static void empty_polls(char** args) {
  struct loop loop = loop_open();
  struct ibv_wc wc;
  for (long i = number(args[0]); i > 0; i--) NEED(ibv_poll_cq(loop.cq, 1, &wc) == 0);
  loop_writes(&loop, 1, 1);
}

static void event(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  struct ibv_comp_channel* channel = ibv_create_comp_channel(loop.context);
  struct ibv_cq* cq;
  void* cq_context;
  NEED(channel && (loop.cq = ibv_create_cq(loop.context, 8, NULL, channel, 0)));
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  NEED(!ibv_req_notify_cq(loop.cq, 0) && !loop_post(&loop, IBV_WR_RDMA_WRITE, 1));
  NEED(!ibv_get_cq_event(channel, &cq, &cq_context));
  ibv_ack_cq_events(cq, 1);
  printf("wr_id %lu\n", await_completion(cq).wr_id);
  loop_close(&loop);
}

/* The stand-in leaves errno alone in all of these, the first call included, when the tracer does its own set-up. */
static void errno_kept(char** args) {
  errno = EDOM;
  struct loop loop = loop_open();
  printf("after set-up: %s\n", errno_name(errno));
  errno = ERANGE;
  loop_writes(&loop, 1, 100000);
  printf("after traffic: %s\n", errno_name(errno));
  errno = EILSEQ;
  int error = ibv_dealloc_pd(loop.pd);
  printf("after returning %s: %s\n", errno_name(error), errno_name(errno));
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(writes),      SCENARIO(wait_for_input), SCENARIO(fail_and_wait),
                                          SCENARIO(chain),       SCENARIO(extended),       SCENARIO(datagram),
                                          SCENARIO(empty_polls), SCENARIO(event),          SCENARIO(errno_kept),
                                          SCENARIO(conversions)};
  return RUN_SCENARIO(table, argc, argv);
}
