/* Hosts that use up the trace's room in some way, and then make a request that overruns its MR. Each prints the status
 * of that request, whose wr_id is 4242. */
#include <pthread.h>
#include <unistd.h>

#include "loop.h"

static void overrun(struct loop loop) {
  loop_writes(&loop, 1, 100);
  NEED(!loop_post_overrun(&loop, 4242));
  printf("status %d\n", await_completion(loop.cq).status);
}

static struct loop with_new_queues(struct loop loop) {
  loop.cq = NULL;
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  return loop;
}

static struct ibv_mr* register_region(const struct loop* loop) {
  struct ibv_mr* mr =
      (ibv_reg_mr)(loop->pd, loop->buffer, LOOP_BUFFER, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  NEED(mr);
  return mr;
}

/* Enough control calls to push all earlier ones out of a trace of 4 MiB. */
static void churn(const struct loop* loop) {
  for (int i = 0; i < 20000; i++) NEED(!ibv_dereg_mr(register_region(loop)));
}

static struct {
  struct loop loop;
  long writes;
  int stays;
  pthread_barrier_t all_wrote;
} crew;

static void* write_and_wait(void* unused) {
  struct loop own = with_new_queues(crew.loop);
  loop_writes(&own, 1, crew.writes);
  pthread_barrier_wait(&crew.all_wrote);
  if (crew.stays) pause();
  return NULL;
}

/* Takes the number of threads, and of the writes that each makes. */
static void after_threads(char** args, int stay) {
  const long count = number(args[0]);
  pthread_t* threads = calloc(count, sizeof *threads);
  crew.loop = loop_open();
  crew.writes = number(args[1]);
  crew.stays = stay;
  pthread_barrier_init(&crew.all_wrote, NULL, count + 1);
  for (long i = 0; i < count; i++) NEED(!pthread_create(&threads[i], NULL, write_and_wait, NULL));
  pthread_barrier_wait(&crew.all_wrote);
  for (long i = 0; i < count && !stay; i++) pthread_join(threads[i], NULL);
  free(threads);
  overrun(with_new_queues(crew.loop));
}

static void threads_that_left(char** args) { after_threads(args, 0); }
static void threads_that_sleep(char** args) { after_threads(args, 1); }

/* The QP is made after the leak, and is idle until the churn has pushed its records out. With the argument `new_mr`,
 * so is the MR. */
static void many_live_mrs(char** args) {
  struct loop loop = loop_open();
  for (int i = 0; i < 24000; i++) register_region(&loop);
  loop = with_new_queues(loop);
  if (args[0]) loop.mr = register_region(&loop);
  churn(&loop);
  overrun(loop);
}

static void many_idle_qps(char** args) {
  struct loop loop = loop_open();
  for (int i = 0; i < 3900; i++) loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  churn(&loop);
  overrun(loop);
}

static void many_failed_qps(char** args) {
  struct loop loop = loop_open();
  struct ibv_mr unknown_to_peer = *loop.mr;
  unknown_to_peer.rkey = 0xdead;
  for (int i = 0; i < 8300; i++) {
    struct loop failing = loop;
    failing.mr = &unknown_to_peer;
    loop_add_qp(&failing, RNR_RETRY_FOR_EVER);
    NEED(!loop_post(&failing, IBV_WR_RDMA_WRITE, 10000 + i) &&
         await_completion(loop.cq).status == IBV_WC_REM_ACCESS_ERR);
    NEED(!ibv_destroy_qp(failing.qp));
  }
  overrun(loop);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(threads_that_left), SCENARIO(threads_that_sleep),
                                          SCENARIO(many_live_mrs), SCENARIO(many_idle_qps), SCENARIO(many_failed_qps)};
  return RUN_SCENARIO(table, argc, argv);
}
