/* ring RANK RANKS RANKS_PER_HOST ROUNDS: one rank of a job on the stand-in, with STANDIN_RANK and STANDIN_HOST to
 * match. In each round it sends to the next rank and receives from the one before. The peers' addresses follow from the
 * way that the stand-in numbers things, so ranks exchange nothing. */
#include "loop.h"

enum { FIRST_QP_NUM = 0x11, RANK_SHIFT = 12 };

static void connect_to_rank(struct ibv_qp* qp, long rank, long ranks_per_host, uint32_t which_qp) {
  struct ibv_ah_attr path = own_path(qp->context);
  path.grh.dgid.global.interface_id = htobe64(0xffff0a000001ULL + rank / ranks_per_host);
  connect_qp(qp, path, (rank << RANK_SHIFT) + FIRST_QP_NUM + which_qp, RNR_RETRY_FOR_EVER);
}

int main(int argc, char** argv) {
  NEED(argc == 5);
  long rank = number(argv[1]);
  long ranks = number(argv[2]);
  long ranks_per_host = number(argv[3]);
  long rounds = number(argv[4]);

  struct loop to_next = loop_on(ibv_open_device(first_device()));
  NEED(to_next.cq = ibv_create_cq(to_next.context, 2 * LOOP_DEPTH, NULL, NULL, 0));
  struct loop from_previous = to_next;
  struct ibv_qp_init_attr attr = loop_qp_attr(&to_next, IBV_QPT_RC);
  NEED((to_next.qp = ibv_create_qp(to_next.pd, &attr)) && (from_previous.qp = ibv_create_qp(to_next.pd, &attr)));
  connect_to_rank(to_next.qp, (rank + 1) % ranks, ranks_per_host, 1);
  connect_to_rank(from_previous.qp, (rank + ranks - 1) % ranks, ranks_per_host, 0);

  for (long round = 1; round <= rounds; round++) {
    NEED(!loop_post_recv(&from_previous, round) && !loop_post(&to_next, IBV_WR_SEND, round));
    for (int completion = 0; completion < 2; completion++) {
      struct ibv_wc wc = await_completion(to_next.cq);
      if (wc.status == IBV_WC_SUCCESS) continue;
      printf("rank %ld, round %ld: status %d\n", rank, round, wc.status);
      return 1;
    }
  }
  NEED(!ibv_destroy_qp(from_previous.qp));
  loop_close(&to_next);
  printf("rank %ld: done\n", rank);
  return 0;
}
