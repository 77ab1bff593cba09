/* with-mlx5 bench_mlx5_loop LOAD ROUNDS 1 prints the mean nanoseconds that the real libmlx5 takes to post one RDMA
 * write or to poll one completion. LOAD is `post-poll` or `extended`.
 *
 * The simulated card is a thousand times slower than these calls. So each burst is posted, then left to the card with
 * the clock stopped, and then polled. */
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "check.h"
#include "setup.h"

enum { BURST = 256, MESSAGE = 64, CARD_PAUSE_US = 100 };

static bool is_extended;
static struct ibv_mr* mr;
static struct ibv_cq* cq;
static struct ibv_qp* qp;
static struct ibv_qp_ex* qp_ex;

static struct {
  char source[MESSAGE];
  volatile char targets[BURST][MESSAGE];
} memory;

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void post(int id) {
  if (is_extended) {
    ibv_wr_start(qp_ex);
    qp_ex->wr_id = id;
    qp_ex->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp_ex, mr->rkey, (uintptr_t)memory.targets[id]);
    ibv_wr_set_sge(qp_ex, mr->lkey, (uintptr_t)memory.source, MESSAGE);
    CHECK(!ibv_wr_complete(qp_ex));
    return;
  }
  struct ibv_sge sge = {(uintptr_t)memory.source, MESSAGE, mr->lkey};
  struct ibv_send_wr wr = {.wr_id = id,
                           .sg_list = &sge,
                           .num_sge = 1,
                           .opcode = IBV_WR_RDMA_WRITE,
                           .send_flags = IBV_SEND_SIGNALED,
                           .wr.rdma = {(uintptr_t)memory.targets[id], mr->rkey}};
  struct ibv_send_wr* bad_wr;
  CHECK(!ibv_post_send(qp, &wr, &bad_wr));
}

static bool poll_one(void) {
  struct ibv_wc wc;
  if (!is_extended) return ibv_poll_cq(cq, 1, &wc) == 1;
  if (ibv_start_poll((struct ibv_cq_ex*)cq, &(struct ibv_poll_cq_attr){0})) return false;
  ibv_end_poll((struct ibv_cq_ex*)cq);
  return true;
}

static double time_burst(void) {
  ++memory.source[0];
  double start = now_ns();
  for (int id = 0; id < BURST; id++) post(id);
  const double posting = now_ns() - start;
  do usleep(CARD_PAUSE_US);
  while (memory.targets[BURST - 1][0] != memory.source[0]);
  start = now_ns();
  for (int polled = 0; polled < BURST;) polled += poll_one();
  return posting + now_ns() - start;
}

static void set_up(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  CHECK(devices && devices[0]);
  struct ibv_pd* pd = ibv_alloc_pd(ibv_open_device(devices[0]));
  mr = ibv_reg_mr(pd, &memory, sizeof memory, ALL_ACCESS);
  struct ibv_cq_init_attr_ex cq_attr = {.cqe = BURST, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};
  cq = is_extended ? ibv_cq_ex_to_cq(ibv_create_cq_ex(pd->context, &cq_attr))
                   : ibv_create_cq(pd->context, BURST, NULL, NULL, 0);
  struct ibv_qp_init_attr_ex attr = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {BURST, 1, 1, 1, 0},
                                     .qp_type = IBV_QPT_RC,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD,
                                     .pd = pd,
                                     .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  if (is_extended) attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  qp = ibv_create_qp_ex(pd->context, &attr);
  CHECK(mr && qp);
  connect_qp(qp, qp->qp_num);
  if (is_extended) qp_ex = ibv_qp_to_qp_ex(qp);
}

int main(int argc, char** argv) {
  is_extended = argc == 4 && strcmp(argv[1], "extended") == 0;
  if (argc != 4 || (!is_extended && strcmp(argv[1], "post-poll") != 0)) {
    fputs("usage: bench_mlx5_loop post-poll|extended ROUNDS 1\n", stderr);
    return 2;
  }
  set_up();
  const long bursts = atol(argv[2]) / BURST + 1;
  double spent_ns = 0;
  for (long i = 0; i < bursts; i++) spent_ns += time_burst();
  printf("%.2f\n", spent_ns / (double)bursts / (2 * BURST));
  return 0;
}
