/* mesh RANK RANKS QPS ROUNDS: one rank of a large job on the stand-in, eight to a host, with STANDIN_RANK its number on
 * its host and STANDIN_HOST that host's. QPs 2k and 2k+1 lead to the ranks k+1 hosts after and before it. In each round
 * it writes on every QP. It destroys nothing, as a rank that its launcher stops. */
#include <stdlib.h>

#include "loop.h"

enum { FIRST_QP_NUM = 0x11, RANK_SHIFT = 12, RANKS_PER_HOST = 8 };

static void connect_to_rank(struct ibv_qp* qp, long rank, uint32_t which_qp) {
  struct ibv_ah_attr path = own_path(qp->context);
  path.grh.dgid.global.interface_id = htobe64(0xffff0a000001ULL + rank / RANKS_PER_HOST);
  connect_qp(qp, path, (rank % RANKS_PER_HOST << RANK_SHIFT) + FIRST_QP_NUM + which_qp, RNR_RETRY_FOR_EVER);
}

int main(int argc, char** argv) {
  NEED(argc == 5);
  long rank = number(argv[1]);
  long ranks = number(argv[2]);
  long count = number(argv[3]);
  long rounds = number(argv[4]);

  struct loop loop = loop_on(ibv_open_device(first_device()));
  NEED(loop.cq = ibv_create_cq(loop.context, LOOP_DEPTH, NULL, NULL, 0));
  struct ibv_qp** qps = calloc(count, sizeof *qps);
  NEED(qps);
  for (long i = 0; i < count; i++) {
    struct ibv_qp_init_attr attr = loop_qp_attr(&loop, IBV_QPT_RC);
    NEED(qps[i] = ibv_create_qp(loop.pd, &attr));
    long distance = (i / 2 + 1) * RANKS_PER_HOST % ranks;
    connect_to_rank(qps[i], (rank + (i % 2 ? ranks - distance : distance)) % ranks, i ^ 1);
  }
  for (long sent = 0; sent < rounds * count; sent++) {
    loop.qp = qps[sent % count];
    NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, sent));
    if (await_completion(loop.cq).status != IBV_WC_SUCCESS) return 1;
  }
  return 0;
}
