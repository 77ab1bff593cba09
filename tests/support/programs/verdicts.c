/* Runs whose verdict rests on a few records among very many. */
#include <pthread.h>
#include <unistd.h>

#include "loop.h"

enum { ODD_ID = 4242 };

static struct loop shared;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_have_begun;

static void say_ready(void) {
  puts("ready");
  fflush(stdout);
}

static struct loop with_own_queues(void) {
  struct loop own = shared;
  own.cq = NULL;
  loop_add_qp(&own, RNR_RETRY_FOR_EVER);
  return own;
}

/* Returns once each thread has done its first work. */
static void start_threads(long count, void* (*work)(void*)) {
  pthread_attr_t small;
  NEED(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 256 << 10));
  NEED(!pthread_barrier_init(&all_have_begun, NULL, count + 1));
  for (pthread_t thread; count > 0; count--) NEED(!pthread_create(&thread, &small, work, NULL));
  pthread_barrier_wait(&all_have_begun);
}

static void* keep_busy(void* unused) {
  const struct loop own = with_own_queues();
  loop_writes(&own, 1, 5000);
  pthread_barrier_wait(&all_have_begun);
  for (;; usleep(20000)) loop_writes(&own, 1, 200);
  return NULL;
}

static void* write_once(void* unused) {
  pthread_mutex_lock(&turn);
  loop_writes(&shared, 1, 1);
  pthread_mutex_unlock(&turn);
  pthread_barrier_wait(&all_have_begun);
  for (;;) pause();
  return NULL;
}

/* Polls for a completion that never comes, with that many writes on other queues between polls. It says that it is
 * ready once the wait is long enough to count. */
static void wait_in_vain(const struct loop* stuck, long writes) {
  const struct loop other = with_own_queues();
  struct ibv_wc wc;
  for (int polls = 0; ibv_poll_cq(stuck->cq, 1, &wc) == 0; polls++) {
    loop_writes(&other, 1, writes);
    if (polls == 150) say_ready();
    usleep(10000);
  }
}

/* THREADS WRITES: a send that finds no receive, beside busy threads, and with that many writes between polls. */
static void stuck_send(char** args) {
  shared = loop_open();
  loop_writes(&shared, 1, 10);
  NEED(!loop_post(&shared, IBV_WR_SEND, ODD_ID));
  start_threads(number(args[0]), keep_busy);
  wait_in_vain(&shared, number(args[1]));
}

/* THREADS: a post that is refused for a full queue, and then much traffic of other threads. */
static void refused_post(char** args) {
  shared = loop_open();
  while (!loop_post(&shared, IBV_WR_RDMA_WRITE, ODD_ID)) continue;
  start_threads(number(args[0]), keep_busy);
  say_ready();
  getchar();
  _exit(1);
}

/* THREADS ENDING: more threads make a write than the trace has room for. Then it crashes, exits with 1, or hangs. */
static void crowded(char** args) {
  shared = loop_open();
  start_threads(number(args[0]), write_once);
  if (!strcmp(args[1], "crash")) *(volatile int*)number("52") = 1; /* NOLINT(performance-no-int-to-ptr) */
  if (!strcmp(args[1], "exit")) _exit(1);
  NEED(!loop_post(&shared, IBV_WR_SEND, ODD_ID));
  wait_in_vain(&shared, 0);
}

/* THREADS: writes that all succeed. */
static void busy(char** args) {
  shared = loop_open();
  start_threads(number(args[0]), keep_busy);
  say_ready();
  getchar();
  _exit(0);
}

/* STEPS MICROSECONDS WRITES: in each step it computes for so long, and makes so many writes. */
static void steps(char** args) {
  shared = loop_open();
  for (long step = number(args[0]); step > 0; step--) {
    loop_writes(&shared, 1, number(args[2]));
    usleep(number(args[1]));
  }
}

/* COUNT: a healthy server with short connections, which it drains before it closes them. */
static void reconnects(char** args) {
  shared = loop_open();
  say_ready();
  for (long count = number(args[0]); count > 0; count--) {
    loop_add_qp(&shared, RNR_RETRY_FOR_EVER);
    loop_writes(&shared, 1, 2);
    NEED(!loop_post_recv(&shared, 3));
    NEED(!ibv_modify_qp(shared.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    NEED(await_completion(shared.cq).status == IBV_WC_WR_FLUSH_ERR);
    NEED(!ibv_destroy_qp(shared.qp));
  }
}

/* COUNT: a healthy program that resets one QP, and connects it again. */
static void resets(char** args) {
  shared = loop_open();
  say_ready();
  for (long count = number(args[0]); count > 0; count--) {
    NEED(!ibv_modify_qp(shared.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    connect_to_itself(shared.qp);
    loop_writes(&shared, 1, 1);
  }
}

/* COUNT: that many QPs each fail in the same way. All post before any is polled, a few at a time. */
static void failing_qps(char** args) {
  shared = loop_open();
  for (long left = number(args[0]); left > 0; left -= LOOP_DEPTH) {
    struct ibv_qp* qps[LOOP_DEPTH];
    for (int i = 0; i < LOOP_DEPTH; i++) {
      loop_add_qp(&shared, RNR_RETRY_FOR_EVER);
      qps[i] = shared.qp;
      NEED(!loop_post_overrun(&shared, ODD_ID));
    }
    for (int i = 0; i < LOOP_DEPTH; i++) NEED(await_completion(shared.cq).status == IBV_WC_LOC_PROT_ERR);
    for (int i = 0; i < LOOP_DEPTH; i++) NEED(!ibv_destroy_qp(qps[i]));
  }
}

int main(int argc, char** argv) {
  static const struct scenario all[] = {SCENARIO(stuck_send), SCENARIO(refused_post), SCENARIO(crowded),
                                        SCENARIO(busy),       SCENARIO(steps),        SCENARIO(reconnects),
                                        SCENARIO(resets),     SCENARIO(failing_qps)};
  return RUN_SCENARIO(all, argc, argv);
}
