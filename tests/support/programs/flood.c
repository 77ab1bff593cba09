/* Programs that go on at full speed after their trace is full, on the stand-in. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"

enum { ODD_ID = 7000001, FILLING = 100000, LOGGED = 4096, MOST_IN_A_ROUND = 4 };

static struct loop extended_loop_with(struct loop loop, bool signals_all) {
  struct ibv_cq_init_attr_ex cq = {.cqe = 4 * LOOP_DEPTH, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM};
  loop.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(loop.context, &cq));
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  attr.sq_sig_all = signals_all;
  attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND;
  NEED(loop.qp = ibv_create_qp_ex(loop.context, &attr));
  connect_to_itself(loop.qp);
  ibv_qp_to_qp_ex(loop.qp)->wr_flags = IBV_SEND_SIGNALED;
  return loop;
}

static struct loop extended_loop(struct loop loop) { return extended_loop_with(loop, false); }

/* Another QP with a CQ of its own, in the same PD. */
static struct loop beside(struct loop loop) {
  loop.cq = NULL;
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  return loop;
}

static struct {
  const char* call;
  uint64_t wr_id; /* Of the request that it begins or completes, or 0. */
} log_entries[LOGGED];
static long log_count;

static void log_call(const char* call, uint64_t wr_id) {
  log_entries[log_count % LOGGED].call = call;
  log_entries[log_count++ % LOGGED].wr_id = wr_id;
}

static bool one_in(int chances) { return random() % chances == 0; }

static void build_request(const struct loop* loop, uint64_t wr_id, bool may_be_rare) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop->qp);
  struct ibv_sge sge = {(uintptr_t)loop->buffer, 8, loop->mr->lkey};
  const bool reads = one_in(3);
  qp->wr_id = wr_id;
  (reads ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, loop->mr->rkey, sge.addr + 64);
  log_call(reads ? "ibv_wr_rdma_read" : "ibv_wr_rdma_write", wr_id);
  if (may_be_rare && one_in(4)) {
    ibv_wr_set_sge_list(qp, 1, &sge);
    log_call("ibv_wr_set_sge_list", 0);
  } else {
    ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
    log_call("ibv_wr_set_sge", 0);
  }
}

static void write_and_poll(const struct loop* loop, uint64_t wr_id) {
  loop_writes(loop, wr_id, 1);
  log_call("ibv_post_send", wr_id);
  log_call("ibv_poll_cq", wr_id);
}

/* A rare round may have calls of the other QP inside its batch and its poll, and may be aborted. */
static void extended_round(const struct loop* loop, const struct loop* other, uint64_t* last_id) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop->qp);
  struct ibv_cq_ex* cq = (struct ibv_cq_ex*)loop->cq;
  const bool is_rare = one_in(40);
  const long count = 1 + random() % MOST_IN_A_ROUND;
  ibv_wr_start(qp);
  log_call("ibv_wr_start", 0);
  for (long i = 0; i < count; i++) {
    build_request(loop, ++*last_id, is_rare);
    if (is_rare && one_in(3)) write_and_poll(other, ++*last_id);
  }
  if (is_rare && one_in(4)) {
    ibv_wr_abort(qp);
    log_call("ibv_wr_abort", 0);
    return;
  }
  NEED(!ibv_wr_complete(qp));
  log_call("ibv_wr_complete", 0);
  for (long i = 0; i < count; i++) {
    NEED(!(i == 0 ? ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) : ibv_next_poll(cq)) && !cq->status);
    log_call(i == 0 ? "ibv_start_poll" : "ibv_next_poll", cq->wr_id);
    if (is_rare && one_in(3)) write_and_poll(other, ++*last_id);
  }
  ibv_end_poll(cq);
  log_call("ibv_end_poll", 0);
}

/* Takes a seed and a number of rounds, each of either API. Prints how many calls it made, and then the last of them. */
static void mixed(char** args) {
  const struct loop classic = loop_open();
  const struct loop extended = extended_loop(classic);
  uint64_t last_id = 0;
  srandom(number(args[0]));
  for (long round = number(args[1]); round > 0; round--)
    one_in(3) ? write_and_poll(&classic, ++last_id) : extended_round(&extended, &classic, &last_id);
  printf("%ld\n", log_count);
  for (long i = log_count > LOGGED ? log_count - LOGGED : 0; i < log_count; i++)
    printf("%s %lu\n", log_entries[i % LOGGED].call, log_entries[i % LOGGED].wr_id);
}

/* A send that finds no receive, and so stays outstanding. */
static void post_stuck_send(const struct loop* loop, bool is_built) {
  if (!is_built) {
    NEED(!loop_post(loop, IBV_WR_SEND, ODD_ID));
    return;
  }
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop->qp);
  ibv_wr_start(qp);
  qp->wr_id = ODD_ID;
  ibv_wr_send(qp);
  ibv_wr_set_sge(qp, loop->mr->lkey, (uintptr_t)loop->buffer, 8);
  NEED(!ibv_wr_complete(qp));
}

static void poll_in_vain(struct ibv_cq* cq, long milliseconds) {
  for (; milliseconds > 0; milliseconds--, usleep(1000)) NEED(!ibv_poll_cq(cq, 1, &(struct ibv_wc){0}));
}

/* Takes an API, the writes of another QP before and after a send that stays outstanding, and for how many milliseconds
 * it then polls for that. Then it is killed. */
static void stuck(char** args) {
  const bool is_built = strcmp(args[0], "extended") == 0;
  const struct loop busy = loop_open();
  const struct loop quiet = is_built ? extended_loop(busy) : beside(busy);
  loop_writes(&busy, 1, number(args[1]));
  post_stuck_send(&quiet, is_built);
  loop_writes(&busy, 1, number(args[2]));
  poll_in_vain(quiet.cq, number(args[3]));
  raise(SIGKILL);
}

/* Takes a seed, and "all" if the QP is to signal every request. Posts writes and sends one by one, most of them without
 * IBV_SEND_SIGNALED, and last a send that finds no receive. Prints how many requests, messages and bytes that was. */
static void seldom_signalled(char** args) {
  const bool signals_all = strcmp(args[1], "all") == 0;
  const struct loop loop = extended_loop_with(loop_open(), signals_all);
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  long messages = 0;
  long bytes = 0;
  srandom(number(args[0]));
  for (long id = 1; id <= FILLING; id++) {
    const bool is_message = one_in(10);
    const bool has_flag = id % (LOOP_DEPTH / 2) == 0 || one_in(10);
    const uint32_t length = 1 + random() % 64;
    if (is_message) NEED(!loop_post_recv(&loop, id));
    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = has_flag ? IBV_SEND_SIGNALED : 0;
    is_message ? ibv_wr_send(qp) : ibv_wr_rdma_write(qp, loop.mr->rkey, (uintptr_t)loop.buffer + 64);
    ibv_wr_set_sge(qp, loop.mr->lkey, (uintptr_t)loop.buffer, length);
    NEED(!ibv_wr_complete(qp));
    for (int due = is_message + (has_flag || signals_all); due > 0; due--) NEED(!await_completion(loop.cq).status);
    messages += is_message;
    bytes += length;
  }
  qp->wr_flags = signals_all ? 0 : IBV_SEND_SIGNALED;
  post_stuck_send(&loop, true);
  poll_in_vain(loop.cq, 1200);
  printf("%d %ld %ld\n", FILLING + 1, messages + 1, bytes + 8);
}

static void set_state(const struct loop* loop, enum ibv_qp_state state) {
  NEED(!ibv_modify_qp(loop->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

/* For a QP with one request outstanding. */
static void drain(const struct loop* loop) {
  set_state(loop, IBV_QPS_ERR);
  NEED(await_completion(loop->cq).status == IBV_WC_WR_FLUSH_ERR);
}

/* A write fails, and is polled only after many others. As many again follow the destruction of its QP. With "reused",
 * that QP has had an earlier life, which ended in a flush. */
static void fails_late(char** args) {
  const struct loop busy = loop_open();
  struct loop quiet = beside(busy);
  if (strcmp(args[0], "reused") == 0) {
    NEED(!loop_post(&quiet, IBV_WR_SEND, 0));
    drain(&quiet);
    set_state(&quiet, IBV_QPS_RESET);
    connect_to_itself(quiet.qp);
  }
  loop_writes(&busy, 1, FILLING);
  NEED(!loop_post_overrun(&quiet, ODD_ID));
  loop_writes(&busy, 1, FILLING);
  NEED(await_completion(quiet.cq).status == IBV_WC_LOC_PROT_ERR);
  loop_remove_qp(&quiet);
  loop_writes(&busy, 1, FILLING);
}

/* Takes "destroy" or "drain". In that way it gives up on a QP whose send is stuck, and goes on with another. */
static void gives_up(char** args) {
  const struct loop busy = loop_open();
  struct loop quiet = beside(busy);
  loop_writes(&busy, 1, FILLING);
  post_stuck_send(&quiet, false);
  poll_in_vain(quiet.cq, 1500);
  if (strcmp(args[0], "drain") == 0) drain(&quiet);
  loop_remove_qp(&quiet);
  loop_writes(&busy, 1, FILLING);
}

/* After idle polls, it drains a QP that has nothing outstanding but the marker. */
static void drains_when_idle(char** args) {
  const struct loop loop = loop_open();
  loop_writes(&loop, 1, FILLING);
  poll_in_vain(loop.cq, 1500);
  set_state(&loop, IBV_QPS_ERR);
  NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, ODD_ID) && await_completion(loop.cq).status == IBV_WC_WR_FLUSH_ERR);
}

/* WRITES REAPS: once a QP's send queue is full, so many writes go to another QP. Then it may reap the first's. */
static void spills(char** args) {
  const struct loop full = loop_open();
  const struct loop other = beside(full);
  while (!loop_post(&full, IBV_WR_RDMA_WRITE, 0)) continue;
  loop_writes(&other, 1, number(args[0]));
  while (number(args[1]) && ibv_poll_cq(full.cq, 1, &(struct ibv_wc){0})) continue;
}

/* A write completes, and nobody looks for it until its QP has gone. The CQ serves another QP too. */
static void reaps_late(char** args) {
  const struct loop lasting = loop_open();
  struct loop brief = lasting;
  loop_add_qp(&brief, RNR_RETRY_FOR_EVER);
  loop_writes(&lasting, 1, number(args[0]));
  NEED(!loop_post(&brief, IBV_WR_RDMA_WRITE, ODD_ID));
  usleep(1200000);
  NEED(!ibv_destroy_qp(brief.qp));
  while (ibv_poll_cq(lasting.cq, 1, &(struct ibv_wc){0})) continue;
  loop_writes(&lasting, 1, number(args[0]));
}

/* Each burst follows a sleep. Prints the time of day before each, and the wr_id that it begins with. */
static void bursts(char** args) {
  const struct loop loop = loop_open();
  loop_writes(&loop, 1, FILLING);
  for (uint64_t burst = 0, id = FILLING + 1; burst < 8; burst++) {
    struct timespec now;
    usleep(20000);
    clock_gettime(CLOCK_REALTIME, &now);
    loop_writes(&loop, id, 600 + burst);
    printf("%ld.%09ld %lu\n", now.tv_sec, now.tv_nsec, id);
    id += 600 + burst;
  }
}

/* Every so often in a flood, a request of either API finds its send queue full. */
static void refusals(char** args) {
  const struct loop loop = loop_open();
  const struct loop extended = extended_loop(loop);
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(extended.qp);
  for (int i = 0; i < LOOP_DEPTH; i++) NEED(!loop_post(&extended, IBV_WR_SEND, 0));
  for (int i = 0; i < 8; i++) {
    loop_writes(&loop, 1, i == 0 ? FILLING : 500 + i);
    if (i % 2 == 0) {
      NEED(loop_post(&extended, IBV_WR_SEND, ODD_ID) == ENOMEM);
      continue;
    }
    ibv_wr_start(qp);
    build_request(&extended, ODD_ID, false);
    NEED(ibv_wr_complete(qp) == ENOMEM);
  }
}

static struct loop shared;
static sem_t turns[2];

static void* register_on_request(void* unused) {
  for (;;) {
    while (sem_trywait(&turns[0])) continue;
    NEED(shared.mr =
             (ibv_reg_mr)(shared.pd, shared.buffer, LOOP_BUFFER, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    sem_post(&turns[1]);
  }
}

/* The writes of a flood use MRs that another thread has just registered. */
static void fresh_regions(char** args) {
  pthread_t thread;
  shared = loop_open();
  loop_writes(&shared, 1, FILLING);
  NEED(!pthread_create(&thread, NULL, register_on_request, NULL));
  for (int i = 0; i < 8; i++) {
    loop_writes(&shared, 1, 500 + i);
    sem_post(&turns[0]);
    sem_wait(&turns[1]);
  }
  loop_writes(&shared, 1, 1);
}

static void* write_once(void* loop) {
  loop_writes(loop, 1, 1);
  return NULL;
}

/* A flood on a QP that another thread has used too. */
static void shared_qp(char** args) {
  pthread_t thread;
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 1);
  NEED(!pthread_create(&thread, NULL, write_once, &loop) && !pthread_join(thread, NULL));
  loop_writes(&loop, 1, FILLING);
}

static void* poll_once(void* loop) {
  await_completion(((const struct loop*)loop)->cq);
  return NULL;
}

static void* query_port(void* loop) {
  NEED(!ibv_query_port(((const struct loop*)loop)->context, 1, &(struct ibv_port_attr){0}));
  return NULL;
}

/* Takes "poll" or "query", which another thread does after the last post of a flood. A pause comes before that post,
 * and another before the flooding thread's next call. Prints the time of day at the post. */
static void between_pauses(char** args) {
  struct loop loop = loop_open();
  const struct loop other = beside(loop);
  struct timespec now;
  pthread_t thread;
  loop_writes(&other, 1, 1);
  loop_writes(&loop, 1, FILLING + number(args[1]));
  usleep(50000);
  clock_gettime(CLOCK_REALTIME, &now);
  NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, ODD_ID));
  NEED(!pthread_create(&thread, NULL, strcmp(args[0], "poll") == 0 ? poll_once : query_port, &loop));
  NEED(!pthread_join(thread, NULL));
  usleep(50000);
  loop_writes(&other, 1, 1);
  printf("%ld.%09ld\n", now.tv_sec, now.tv_nsec);
}

/* In the midst of a flood, a child that no fork handler knows of goes on with the same QP. */
static void forks(char** args) {
  const struct loop loop = loop_open();
  loop_writes(&loop, 1, FILLING);
  const pid_t child = _Fork();
  if (child == 0) {
    loop_writes(&loop, ODD_ID, 3);
    _exit(0);
  }
  NEED(waitpid(child, NULL, 0) == child);
}

/* Parent and child both finish a batch that was begun before the `fork`, or the `_Fork` that runs no handlers. */
static void forks_in_batch(char** args) {
  const struct loop loop = extended_loop(loop_open());
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  ibv_wr_start(qp);
  const pid_t child = strcmp(args[0], "_Fork") == 0 ? _Fork() : fork();
  int status = 0;
  NEED(child == 0 || (waitpid(child, &status, 0) == child && status == 0));
  qp->wr_id = child == 0 ? ODD_ID : 1;
  ibv_wr_rdma_write(qp, loop.mr->rkey, (uintptr_t)loop.buffer + 64);
  ibv_wr_set_sge(qp, loop.mr->lkey, (uintptr_t)loop.buffer, 8);
  NEED(!ibv_wr_complete(qp) && !await_completion(loop.cq).status);
  puts("done");
}

/* A daemon's child goes on with its parent's QP, and its write is refused. */
static void fails_in_child(char** args) {
  const struct loop loop = loop_open();
  const pid_t child = fork();
  if (child == 0) {
    ++loop.mr->rkey;
    NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, ODD_ID));
    exit(await_completion(loop.cq).status);
  }
  NEED(waitpid(child, NULL, 0) == child);
}

static void endless(char** args) {
  const struct loop loop = loop_open();
  loop_writes(&loop, 1, 10L * FILLING);
  puts("running");
  fflush(stdout);
  loop_writes(&loop, 1, INT64_MAX);
}

static void await_line(void) {
  fflush(stdout);
  while (getchar() != '\n') NEED(!feof(stdin));
}

/* Waits for a line of input before each call of one request and its completion. */
static void step_by_step(char** args) {
  const struct loop loop = extended_loop(loop_on(ibv_open_device(first_device())));
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  loop_writes(&loop, 1, 1); /* A queue's first calls have records of their own. */
  ibv_wr_start(qp);
  puts("running");
  await_line();
  ibv_wr_rdma_write(qp, loop.mr->rkey, (uintptr_t)loop.buffer + 64);
  await_line();
  ibv_wr_set_sge(qp, loop.mr->lkey, (uintptr_t)loop.buffer, 8);
  await_line();
  NEED(!ibv_wr_complete(qp));
  await_line();
  NEED(!ibv_start_poll((struct ibv_cq_ex*)loop.cq, &(struct ibv_poll_cq_attr){0}));
  await_line();
  ibv_end_poll((struct ibv_cq_ex*)loop.cq);
  await_line();
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(mixed),
                                          SCENARIO(stuck),
                                          SCENARIO(fails_late),
                                          SCENARIO(bursts),
                                          SCENARIO(refusals),
                                          SCENARIO(fresh_regions),
                                          SCENARIO(shared_qp),
                                          SCENARIO(forks),
                                          SCENARIO(endless),
                                          SCENARIO(step_by_step),
                                          SCENARIO(gives_up),
                                          SCENARIO(reaps_late),
                                          SCENARIO(between_pauses),
                                          SCENARIO(fails_in_child),
                                          SCENARIO(drains_when_idle),
                                          SCENARIO(spills),
                                          SCENARIO(seldom_signalled),
                                          SCENARIO(forks_in_batch)};
  NEED(!sem_init(&turns[0], 0, 0) && !sem_init(&turns[1], 0, 0));
  return RUN_SCENARIO(table, argc, argv);
}
