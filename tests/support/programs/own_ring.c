/* Takes over a large CQ, as UCX does, and closes its thousand QPs. It prints the milliseconds of CPU that this took.
 * Halfway through, a request fails on the QP that is closed next. It runs on the simulated card, as RoCE. */
#include <infiniband/mlx5dv.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"

enum { QPS = 1000 };

int main(void) {
  static struct ibv_qp* qps[QPS];
  struct mlx5dv_cq ring = {0};
  struct loop loop = loop_on(ibv_open_device(first_device()));
  NEED(loop.cq = ibv_create_cq(loop.context, 65535, NULL, NULL, 0));
  NEED(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {loop.cq, &ring}}, MLX5DV_OBJ_CQ));
  for (int i = 0; i < QPS; i++) {
    loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
    qps[i] = loop.qp;
  }
  struct timespec began;
  struct timespec ended;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &began);
  for (int i = 0; i < QPS; i++) {
    loop.qp = qps[i];
    if (i == QPS / 2) {
      NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, 1) && !loop_post_overrun(&loop, 4242));
      const volatile struct mlx5_cqe64* entries = ring.buf;
      while (entries[1].op_own >> 4 == MLX5_CQE_INVALID) usleep(100);
    }
    NEED(!ibv_modify_qp(qps[i], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    NEED(!ibv_destroy_qp(qps[i]));
  }
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ended);
  printf("%ld\n", (ended.tv_sec - began.tv_sec) * 1000 + (ended.tv_nsec - began.tv_nsec) / 1000000);
}
