/* host_crowd QPS MRS runs on the benchmark's empty provider. It prints the CPU nanoseconds of a post and a poll over
 * that many QPs, before and after registering that many MRs, and then the bytes that each QP and each MR added to the
 * process. */
#include <infiniband/verbs.h>
#include <time.h>

#include "scenario.h"

enum { ROUNDS = 200000, TRIES = 7 };

static char buffer[64];

static double cpu_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double fastest_round_ns(struct ibv_qp** qps, long count, const struct ibv_mr* mr) {
  struct ibv_sge sge = {(uintptr_t)buffer, sizeof buffer, mr->lkey};
  struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  struct ibv_send_wr* bad_wr;
  struct ibv_wc wc;
  double fastest = 1e18;
  for (int attempt = 0; attempt < TRIES; attempt++) {
    const double start = cpu_ns();
    for (long i = 0; i < ROUNDS; i++)
      NEED(!ibv_post_send(qps[i % count], &wr, &bad_wr) && ibv_poll_cq(qps[0]->send_cq, 1, &wc) == 1);
    const double spent = (cpu_ns() - start) / ROUNDS;
    if (spent < fastest) fastest = spent;
  }
  return fastest;
}

int main(int argc, char** argv) {
  NEED(argc == 3);
  const long qp_count = number(argv[1]);
  const long mr_count = number(argv[2]);
  struct ibv_pd* pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
  struct ibv_cq* cq = ibv_create_cq(pd->context, 64, NULL, NULL, 0);
  struct ibv_mr* mr = (ibv_reg_mr)(pd, buffer, sizeof buffer, 0);
  struct ibv_qp** qps = calloc(qp_count, sizeof(struct ibv_qp*));

  const long empty_kib = status_kib("RssAnon:");
  for (long i = 0; i < qp_count; i++) {
    qps[i] = ibv_create_qp(
        pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_RC});
    for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
      ibv_modify_qp(qps[i], &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
  }
  const long with_qps_kib = status_kib("RssAnon:");
  const double before_ns = fastest_round_ns(qps, qp_count, mr);
  for (long i = 0; i < mr_count; i++) NEED((ibv_reg_mr)(pd, buffer, sizeof buffer, 0));
  const long with_mrs_kib = status_kib("RssAnon:");
  printf("%.1f %.1f %ld %ld\n", before_ns, fastest_round_ns(qps, qp_count, mr),
         (with_qps_kib - empty_kib) * 1024 / qp_count, (with_mrs_kib - with_qps_kib) * 1024 / mr_count);
  free(qps);
  return 0;
}
