/* Programs that carry on after a failure and print what each call gave, for faults to be injected into. */
#include <rdma/rdma_verbs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"

static void say(int error) { printf("%s ", error ? errno_name(error) : "ok"); }
static void say_made(const void* object) { say(object ? 0 : errno); }

/* Flags that are not constant make the header call ibv_reg_mr_iova2. Every other call has them. */
static void register_times(const struct loop* loop, long count) {
  volatile int access = IBV_ACCESS_LOCAL_WRITE;
  for (long i = 0; i < count; i++)
    say_made(i % 2 ? ibv_reg_mr(loop->pd, loop->buffer, 64, access)
                   : (ibv_reg_mr)(loop->pd, loop->buffer, 64, IBV_ACCESS_LOCAL_WRITE));
}

static struct loop no_region(void) {
  static char buffer[LOOP_BUFFER];
  struct loop loop = {.context = ibv_open_device(first_device()), .buffer = buffer};
  NEED(loop.context && (loop.pd = ibv_alloc_pd(loop.context)));
  return loop;
}

static void registrations(char** args) {
  struct loop loop = no_region();
  register_times(&loop, number(args[0]));
}

static void registrations_in_child(char** args) {
  struct loop loop = no_region();
  register_times(&loop, 2);
  fflush(stdout);
  if (fork()) {
    wait(NULL);
  } else {
    register_times(&loop, 2);
  }
}

static void wrappers(char** args) {
  struct loop loop = loop_open();
  struct rdma_cm_id id = {.pd = loop.pd};
  struct ibv_qp_init_attr_ex attr = {
      .send_cq = loop.cq, .recv_cq = loop.cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .pd = loop.pd};
  struct ibv_port_attr port;
  say_made(ibv_create_qp(loop.pd, (struct ibv_qp_init_attr*)&attr));
  attr.comp_mask = IBV_QP_INIT_ATTR_PD;
  say_made(ibv_create_qp_ex(loop.context, &attr));
  say_made(rdma_reg_read(&id, loop.buffer, 64));
  say_made(rdma_reg_write(&id, loop.buffer, 64));
  say(ibv_query_port(loop.context, 1, &port));
}

static void gid_entry(char** args) {
  struct ibv_gid_entry entry;
  say(ibv_query_gid_ex(ibv_open_device(first_device()), 1, LOOP_GID_INDEX, &entry, 0));
}

static void deregistrations(char** args) {
  struct loop loop = loop_open();
  loop_remove_qp(&loop);
  for (int error = EAGAIN; error; say(error)) error = ibv_dereg_mr(loop.mr);
}

static void cm_ids(char** args) {
  for (int i = 0; i < 3; i++) {
    struct rdma_cm_id* id;
    int result = rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP);
    printf("%d/", result);
    say(result ? errno : 0);
  }
}

static void posts(char** args) {
  struct loop loop = loop_open();
  for (int i = 1; i <= 3; i++) {
    struct ibv_send_wr second = {.wr_id = i, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr first = {.next = &second, .opcode = IBV_WR_RDMA_WRITE};
    struct ibv_send_wr* bad_wr = NULL;
    first.wr.rdma.remote_addr = second.wr.rdma.remote_addr = (uintptr_t)loop.buffer;
    first.wr.rdma.rkey = second.wr.rdma.rkey = loop.mr->rkey;
    int error = ibv_post_send(loop.qp, &first, &bad_wr);
    NEED(error ? bad_wr == &first : await_completion(loop.cq).wr_id == second.wr_id);
    say(error);
  }
}

/* Prints the statuses of four completions, which one poll may well bring together. */
static void statuses(char** args) {
  struct loop loop = loop_open();
  struct ibv_wc wc[4];
  for (int i = 1; i <= 4; i++) NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, i));
  for (int got = 0; got < 4;) {
    int count = ibv_poll_cq(loop.cq, 4 - got, wc + got);
    if (count < 0) printf("%d ", count);
    if (count > 0) got += count;
  }
  for (int i = 0; i < 4; i++) printf("%d ", wc[i].status);
}

/* The batch after a failed one would hang if the provider's lock were still held. */
static void batches(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  struct ibv_cq_ex* cq = ibv_create_cq_ex(loop.context, &(struct ibv_cq_init_attr_ex){.cqe = 8});
  NEED(loop.cq = ibv_cq_ex_to_cq(cq));
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  NEED(loop.qp = ibv_create_qp_ex(loop.context, &attr));
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  connect_to_itself(loop.qp);
  for (int i = 1; i <= 3; i++) {
    ibv_wr_start(qp);
    qp->wr_id = i;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, loop.mr->rkey, (uintptr_t)loop.buffer + 64);
    ibv_wr_set_sge(qp, loop.mr->lkey, (uintptr_t)loop.buffer, 8);
    int error = ibv_wr_complete(qp);
    if (error) {
      say(error);
      continue;
    }
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) continue;
    printf("%lu:%d ", cq->wr_id, cq->status);
    ibv_end_poll(cq);
  }
}

static long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Prints the milliseconds that a control call and a post took. */
static void timed(char** args) {
  struct loop loop = loop_open();
  long start = now_ms();
  NEED(ibv_create_comp_channel(loop.context));
  long between = now_ms();
  NEED(!loop_post(&loop, IBV_WR_RDMA_WRITE, 1));
  printf("%ld %ld", between - start, now_ms() - between);
}

static void qps_until_refused(char** args) {
  struct loop loop = loop_open();
  struct ibv_qp_init_attr attr = loop_qp_attr(&loop, IBV_QPT_RC);
  for (int i = 0; i < 100 && loop.qp; i++) loop.qp = ibv_create_qp(loop.pd, &attr);
  say_made(loop.qp);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(qps_until_refused),
                                          SCENARIO(registrations),
                                          SCENARIO(registrations_in_child),
                                          SCENARIO(wrappers),
                                          SCENARIO(gid_entry),
                                          SCENARIO(deregistrations),
                                          SCENARIO(cm_ids),
                                          SCENARIO(posts),
                                          SCENARIO(statuses),
                                          SCENARIO(batches),
                                          SCENARIO(timed)};
  return RUN_SCENARIO(table, argc, argv);
}
