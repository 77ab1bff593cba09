/* Programs that outlive their trace's size: each makes far more records than the least cap holds. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"

enum { ENOUGH_TO_WRAP = 100000 };

/* Two refused registrations, of 111 and 222 bytes, between three long stretches of traffic. Nothing is destroyed. */
static void old_incidents(char** args) {
  struct loop loop = loop_open();
  for (size_t stretch = 0; stretch < 3; stretch++) {
    if (stretch) refused_registration(&loop, 111 * stretch);
    loop_writes(&loop, stretch * ENOUGH_TO_WRAP + 1, ENOUGH_TO_WRAP);
  }
}

/* Call number N asks for N bytes. */
static void failing_registrations(char** args) {
  struct loop loop = loop_open();
  NEED(ibv_dealloc_pd(loop.pd) == EBUSY);
  for (long i = 1, count = number(args[0]); i <= count; i++) refused_registration(&loop, i);
}

static void failing_posts(char** args) {
  struct loop loop = loop_open();
  for (int i = 0; i < LOOP_DEPTH; i++) NEED(!loop_post(&loop, IBV_WR_SEND, 0));
  for (long i = 1, count = number(args[0]); i <= count; i++) NEED(loop_post(&loop, IBV_WR_SEND, i) == ENOMEM);
}

/* The next two take the number of writes to make before their fault and, on another QP, after it. */
static void more_traffic(struct loop loop, long count) {
  loop.cq = NULL;
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  loop_writes(&loop, 1, count);
}

static void send_queue_full(char** args) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, number(args[0]));
  int error = 0;
  for (uint64_t id = 7000001; !error; id++) error = loop_post(&loop, IBV_WR_SEND, id);
  printf("ibv_post_send: %s\n", errno_name(error));
  more_traffic(loop, number(args[1]));
}

static void no_receive_posted(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  loop_add_qp(&loop, 2);
  for (long i = number(args[0]); i > 0; i--) {
    NEED(!loop_post_recv(&loop, i) && !loop_post(&loop, IBV_WR_SEND, i));
    NEED(!await_completion(loop.cq).status && !await_completion(loop.cq).status);
  }
  NEED(!loop_post(&loop, IBV_WR_SEND, 7000001));
  printf("status %d\n", await_completion(loop.cq).status);
  more_traffic(loop, number(args[1]));
}

/* Repeats `step`, and prints by how many KiB the process grew after the first tenth: in use, then merely mapped. */
static void churn(void (*step)(struct loop*), long count) {
  struct loop loop = loop_open();
  for (long i = 0; i < count / 10; i++) step(&loop);
  long anonymous = status_kib("RssAnon:");
  long mapped = status_kib("VmSize:");
  for (long i = count / 10; i < count; i++) step(&loop);
  printf("%ld %ld\n", status_kib("RssAnon:") - anonymous, status_kib("VmSize:") - mapped);
}

static void register_once(struct loop* loop) {
  struct ibv_mr* mr = (ibv_reg_mr)(loop->pd, loop->buffer, 64, IBV_ACCESS_LOCAL_WRITE);
  NEED(mr && !ibv_dereg_mr(mr));
}

static void connect_once(struct loop* loop) {
  loop_remove_qp(loop);
  loop_add_qp(loop, RNR_RETRY_FOR_EVER);
  loop_writes(loop, 1, 1);
}

static void* write_once(void* loop) {
  loop_writes(loop, 1, 1);
  return NULL;
}

static void start_thread_once(struct loop* loop) {
  pthread_t thread;
  NEED(!pthread_create(&thread, NULL, write_once, loop) && !pthread_join(thread, NULL));
}

static void fail_once(struct loop* loop) { refused_registration(loop, 64); }

static void registration_churn(char** args) { churn(register_once, number(args[0])); }
static void connection_churn(char** args) { churn(connect_once, number(args[0])); }
static void thread_churn(char** args) { churn(start_thread_once, number(args[0])); }
static void failure_churn(char** args) { churn(fail_once, number(args[0])); }

static void hoard_regions(char** args) {
  struct loop loop = loop_open();
  for (long i = number(args[0]); i > 0; i--) NEED((ibv_reg_mr)(loop.pd, loop.buffer, 64, IBV_ACCESS_LOCAL_WRITE));
}

/* Writes until it is killed. The 8 bytes of the file named always hold the number of posts that have returned. */
static void until_killed(char** args) {
  volatile uint64_t* returned = mmap(NULL, sizeof *returned, PROT_WRITE, MAP_SHARED, open(args[0], O_RDWR), 0);
  NEED(returned != MAP_FAILED);
  struct loop loop = loop_open();
  for (uint64_t id = 1;; id++) {
    NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, id));
    *returned = id;
    await_completion(loop.cq);
    if (id == 1) puts("running");
  }
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Takes pairs of a rate and a time in ms. For that time it makes so many writes a second, or with 0 polls in vain.
 * Prints a line at the start, and for each pair the time and the writes so far. A rate of -1 replaces the QP. */
static void paced(char** args) {
  struct loop loop = loop_open();
  setvbuf(stdout, NULL, _IOLBF, 0);
  puts("running");
  uint64_t total = 0;
  for (double first = seconds_now(); args[0] && args[1]; args += 2) {
    long rate = number(args[0]);
    if (rate < 0) connect_once(&loop);
    uint64_t made = 0;
    for (double start = seconds_now(), spent = 0; spent < (double)number(args[1]) / 1000; usleep(1000)) {
      spent = seconds_now() - start;
      uint64_t due = rate > 0 ? (uint64_t)(spent * (double)rate) : 0;
      loop_writes(&loop, made, due - made);
      made = due;
      NEED(!ibv_poll_cq(loop.cq, 1, &(struct ibv_wc){0}));
    }
    total += made + (rate < 0);
    printf("%.3f %lu\n", seconds_now() - first, total);
  }
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {
      SCENARIO(old_incidents),     SCENARIO(failing_registrations), SCENARIO(failing_posts), SCENARIO(send_queue_full),
      SCENARIO(no_receive_posted), SCENARIO(registration_churn),    SCENARIO(thread_churn),  SCENARIO(connection_churn),
      SCENARIO(failure_churn),     SCENARIO(hoard_regions),         SCENARIO(until_killed),  SCENARIO(paced)};
  return RUN_SCENARIO(table, argc, argv);
}
