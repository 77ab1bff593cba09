/* bench_hot_loop LOAD ROUNDS THREADS prints the mean nanoseconds per operation, which is one work request posted, one
 * completion polled, or one poll that finds nothing.
 * bench_hot_loop tail ROUNDS 1 times each call of the `post-poll` load, and prints the 99.9th percentile and the
 * maximum. */
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "ticks.h"

enum { BATCH = 16, MANY_QPS = 1000, MESSAGE = 64, SLOTS = 1024, MAX_THREADS = 64, HISTOGRAM_TICKS = 1 << 18 };

struct worker {
  _Alignas(256) struct ibv_mr* mr;
  struct ibv_cq* cq;
  struct ibv_qp* qps[MANY_QPS];
  struct ibv_qp_ex* qp_ex;
  struct ibv_send_wr wrs[BATCH];
  struct ibv_sge sges[BATCH];
  char buffer[SLOTS * MESSAGE];
  double spent_ns;
};

struct load {
  const char* name;
  void (*play)(struct worker*);
  int operations_per_round;
  int qp_count;
  bool is_extended;
};

static const struct load* load;
static long rounds;
static struct ibv_pd* pd;
static pthread_barrier_t ready;
static uint32_t histogram[HISTOGRAM_TICKS];
static uint64_t longest_ticks;

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static uint64_t address_of(const struct worker* worker, long id) {
  return (uintptr_t)worker->buffer + id % SLOTS * MESSAGE;
}

/* Posts `count` writes as one chain. Ids and addresses change from one to the next, as a real program's do. */
static inline void post_writes(struct worker* worker, struct ibv_qp* qp, long first_id, int count) {
  struct ibv_send_wr* first = &worker->wrs[BATCH - count];
  struct ibv_send_wr* bad_wr;
  for (int i = 0; i < count; i++) {
    first[i].wr_id = first_id + i;
    first[i].wr.rdma.remote_addr = first[i].sg_list->addr = address_of(worker, first_id + i);
  }
  if (ibv_post_send(qp, first, &bad_wr)) abort();
}

static inline void reap(struct worker* worker, long first_id, int count) {
  struct ibv_wc wc[BATCH];
  if (ibv_poll_cq(worker->cq, count, wc) != count || wc[0].wr_id != (uint64_t)first_id) abort();
}

static void post_poll(struct worker* worker) {
  for (long i = 0; i < rounds; i++) {
    post_writes(worker, worker->qps[0], i, 1);
    reap(worker, i, 1);
  }
}

static void empty_poll(struct worker* worker) {
  struct ibv_wc wc;
  for (long i = 0; i < rounds; i++)
    if (ibv_poll_cq(worker->cq, 1, &wc)) abort();
}

static void chains(struct worker* worker) {
  for (long i = 0; i < rounds; i++) {
    post_writes(worker, worker->qps[0], i * BATCH, BATCH);
    reap(worker, i * BATCH, BATCH);
  }
}

static void many_qps(struct worker* worker) {
  for (long i = 0; i < rounds; i++) {
    post_writes(worker, worker->qps[i % MANY_QPS], i, 1);
    reap(worker, i, 1);
  }
}

static void receives(struct worker* worker) {
  struct ibv_recv_wr wr = {.sg_list = worker->sges, .num_sge = 1};
  struct ibv_recv_wr* bad_wr;
  for (long i = 0; i < rounds; i++) {
    wr.wr_id = i;
    wr.sg_list->addr = address_of(worker, i);
    if (ibv_post_recv(worker->qps[0], &wr, &bad_wr)) abort();
    reap(worker, i, 1);
  }
}

static inline void extended_rounds(struct worker* worker, int count) {
  struct ibv_qp_ex* qp = worker->qp_ex;
  struct ibv_cq_ex* cq = (struct ibv_cq_ex*)worker->cq;
  struct ibv_poll_cq_attr attr = {0};
  qp->wr_flags = IBV_SEND_SIGNALED;
  for (long first = 0; first < rounds * count; first += count) {
    ibv_wr_start(qp);
    for (long id = first; id < first + count; id++) {
      qp->wr_id = id;
      ibv_wr_rdma_write(qp, worker->mr->rkey, address_of(worker, id));
      ibv_wr_set_sge(qp, worker->mr->lkey, address_of(worker, id), MESSAGE);
    }
    if (ibv_wr_complete(qp) || ibv_start_poll(cq, &attr)) abort();
    for (long id = first + 1; id < first + count; id++)
      if (ibv_next_poll(cq) || cq->wr_id != (uint64_t)id) abort();
    ibv_end_poll(cq);
  }
}

static void extended(struct worker* worker) { extended_rounds(worker, 1); }
static void extended_batches(struct worker* worker) { extended_rounds(worker, BATCH); }

static void converted_each_time(struct worker* worker) {
  for (long i = 0; i < rounds; i++)
    if (ibv_qp_to_qp_ex(worker->qps[0]) != worker->qp_ex) abort();
}

static inline uint64_t count_call(uint64_t start) {
  uint64_t end = ticks();
  uint64_t spent = end - start;
  histogram[spent < HISTOGRAM_TICKS ? spent : HISTOGRAM_TICKS - 1]++;
  if (spent > longest_ticks) longest_ticks = spent;
  return end;
}

static void tail(struct worker* worker) {
  uint64_t stamp = ticks();
  for (long i = 0; i < rounds; i++) {
    post_writes(worker, worker->qps[0], i, 1);
    stamp = count_call(stamp);
    reap(worker, i, 1);
    stamp = count_call(stamp);
  }
}

static void print_tail(double ns_per_tick) {
  long percentile = HISTOGRAM_TICKS;
  for (long slower = 0; slower <= 2 * rounds / 1000;) slower += histogram[--percentile];
  printf("%.0f %.0f\n", (double)percentile * ns_per_tick, (double)longest_ticks * ns_per_tick);
}

static struct ibv_qp* connected_qp(struct ibv_cq* cq) {
  struct ibv_qp_init_attr_ex attr = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {BATCH, BATCH, 1, 1, 0},
                                     .qp_type = IBV_QPT_RC,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD,
                                     .pd = pd,
                                     .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  if (load->is_extended) attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  struct ibv_qp* qp = ibv_create_qp_ex(pd->context, &attr);
  for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
    ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
  return qp;
}

static void set_up(struct worker* worker) {
  struct ibv_cq_init_attr_ex cq_attr = {.cqe = 64, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};
  worker->mr =
      (ibv_reg_mr)(pd, worker->buffer, sizeof worker->buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  worker->cq = load->is_extended ? ibv_cq_ex_to_cq(ibv_create_cq_ex(pd->context, &cq_attr))
                                 : ibv_create_cq(pd->context, 64, NULL, NULL, 0);
  for (int i = 0; i < load->qp_count; i++) worker->qps[i] = connected_qp(worker->cq);
  if (load->is_extended) worker->qp_ex = ibv_qp_to_qp_ex(worker->qps[0]);
  for (int i = 0; i < BATCH; i++) {
    worker->sges[i] = (struct ibv_sge){.length = MESSAGE, .lkey = worker->mr->lkey};
    worker->wrs[i] = (struct ibv_send_wr){.next = i + 1 < BATCH ? &worker->wrs[i + 1] : NULL,
                                          .sg_list = &worker->sges[i],
                                          .num_sge = 1,
                                          .opcode = IBV_WR_RDMA_WRITE,
                                          .send_flags = IBV_SEND_SIGNALED,
                                          .wr.rdma.rkey = worker->mr->rkey};
  }
}

static void* work(void* argument) {
  struct worker* worker = argument;
  set_up(worker);
  pthread_barrier_wait(&ready);
  double start = now_ns();
  load->play(worker);
  worker->spent_ns = now_ns() - start;
  return NULL;
}

static const struct load* find_load(const char* name) {
  static const struct load loads[] = {{"post-poll", post_poll, 2, 1, false},
                                      {"empty-poll", empty_poll, 1, 1, false},
                                      {"chains", chains, 2 * BATCH, 1, false},
                                      {"receives", receives, 2, 1, false},
                                      {"many-qps", many_qps, 2, MANY_QPS, false},
                                      {"extended", extended, 2, 1, true},
                                      {"extended-batches", extended_batches, 2 * BATCH, 1, true},
                                      {"conversions", converted_each_time, 1, 1, true},
                                      {"tail", tail, 2, 1, false}};
  for (size_t i = 0; i < sizeof loads / sizeof *loads; i++)
    if (strcmp(name, loads[i].name) == 0) return &loads[i];
  return NULL;
}

int main(int argc, char** argv) {
  static struct worker workers[MAX_THREADS];
  pthread_t threads[MAX_THREADS];
  int count = 0;
  if (argc == 4) {
    load = find_load(argv[1]);
    rounds = atol(argv[2]);
    count = atoi(argv[3]);
  }
  if (!load || rounds < 1 || count < 1 || count > MAX_THREADS) {
    fputs("usage: bench_hot_loop LOAD ROUNDS THREADS\n", stderr);
    return 2;
  }
  pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
  pthread_barrier_init(&ready, NULL, count);
  /* Faults the histogram's pages in now, or they would show as stalls. */
  if (load->play == tail) memset(histogram, 0, sizeof histogram);

  double start_ns = now_ns();
  uint64_t start_ticks = ticks();
  double spent_ns = 0;
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, &workers[i]);
  for (int i = 0; i < count; i++) {
    pthread_join(threads[i], NULL);
    spent_ns += workers[i].spent_ns;
  }
  if (load->play == tail)
    print_tail((now_ns() - start_ns) / (double)(ticks() - start_ticks));
  else
    printf("%.2f\n", spent_ns / count / (double)rounds / load->operations_per_round);
  return 0;
}
