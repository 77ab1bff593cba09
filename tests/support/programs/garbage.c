/* Posts requests whose pointers are wild, in ways that a provider refuses without following them. Each scenario prints
 * what the post returned. With the argument `own_handler`, SIGSEGV is the program's own, as it is under UCX. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loop.h"

enum { TOO_MANY = 1000, NO_SUCH_OPCODE = 99, PAGE = 65536 };

/* Memory that is followed by a page which cannot be read. Returns that page. */
static char* guard_page(void) {
  char* pages = mmap(NULL, 2 * (size_t)PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  NEED(pages != MAP_FAILED && !mprotect(pages + PAGE, PAGE, PROT_NONE));
  return pages + PAGE;
}

static void die(int number) { _exit(77); }

static struct loop begin(char** args) {
  if (args[0]) signal(SIGSEGV, die);
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 2);
  return loop;
}

static struct ibv_send_wr wild_send(int num_sge, int opcode) {
  return (struct ibv_send_wr){
      .wr_id = 4242, .next = (void*)guard_page(), .sg_list = (void*)guard_page(), .num_sge = num_sge, .opcode = opcode};
}

static struct ibv_recv_wr wild_receive(int num_sge) {
  return (struct ibv_recv_wr){
      .wr_id = 4242, .next = (void*)guard_page(), .sg_list = (void*)guard_page(), .num_sge = num_sge};
}

static void report(int result) { puts(result ? "refused" : "accepted"); }

static void post_send(struct ibv_qp* qp, struct ibv_send_wr wr) {
  struct ibv_send_wr* bad_wr;
  report(ibv_post_send(qp, &wr, &bad_wr));
}

static void post_receive(struct ibv_qp* qp, struct ibv_recv_wr wr) {
  struct ibv_recv_wr* bad_wr;
  report(ibv_post_recv(qp, &wr, &bad_wr));
}

static void send_count(char** args) { post_send(begin(args).qp, wild_send(TOO_MANY, IBV_WR_SEND)); }
static void send_opcode(char** args) { post_send(begin(args).qp, wild_send(1, NO_SUCH_OPCODE)); }
static void receive_count(char** args) { post_receive(begin(args).qp, wild_receive(TOO_MANY)); }

static void after_a_good_send(char** args) {
  struct loop loop = begin(args);
  struct ibv_send_wr wild = wild_send(TOO_MANY, IBV_WR_SEND);
  post_send(loop.qp, (struct ibv_send_wr){.wr_id = 4241, .next = &wild, .opcode = IBV_WR_SEND});
}

/* A send of so many SGEs would be fine on this QP. */
static void receive_count_within_the_send_limit(char** args) {
  struct loop loop = begin(args);
  struct ibv_qp_init_attr attr = loop_qp_attr(&loop, IBV_QPT_RC);
  attr.cap.max_send_sge = 8;
  NEED(loop.qp = ibv_create_qp(loop.pd, &attr));
  connect_to_itself(loop.qp);
  post_receive(loop.qp, wild_receive(8));
}

static void shared_receive_count(char** args) {
  struct ibv_srq* srq = ibv_create_srq(begin(args).pd, &(struct ibv_srq_init_attr){.attr = {16, 1, 0}});
  struct ibv_recv_wr wr = wild_receive(TOO_MANY);
  struct ibv_recv_wr* bad_wr;
  NEED(srq);
  report(ibv_post_srq_recv(srq, &wr, &bad_wr));
}

/* Nothing about the next three requests gives them away: only the queue is full. */
static struct ibv_qp* with_full_send_queue(char** args) {
  struct loop loop = begin(args);
  while (!loop_post(&loop, IBV_WR_SEND, 0)) continue;
  return loop.qp;
}

static void send_to_full_queue(char** args) {
  struct ibv_send_wr wr = wild_send(1, IBV_WR_SEND);
  wr.next = NULL;
  post_send(with_full_send_queue(args), wr);
}

static void chain_to_full_queue(char** args) { post_send(with_full_send_queue(args), wild_send(0, IBV_WR_SEND)); }

static void receive_to_full_queue(char** args) {
  struct loop loop = begin(args);
  while (!loop_post_recv(&loop, 0)) continue;
  post_receive(loop.qp, wild_receive(1));
}

static struct ibv_qp_ex* begin_batch(char** args) {
  struct loop loop = begin(args);
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  attr.cap.max_inline_data = 64;
  NEED(loop.qp = ibv_create_qp_ex(loop.context, &attr));
  connect_to_itself(loop.qp);
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  return qp;
}

static void sge_list(char** args) {
  struct ibv_qp_ex* qp = begin_batch(args);
  ibv_wr_set_sge_list(qp, TOO_MANY, (void*)guard_page());
  report(ibv_wr_complete(qp));
}

/* The provider stops at the first buffer, which is too long. */
static void inline_list(char** args) {
  struct ibv_qp_ex* qp = begin_batch(args);
  struct ibv_data_buf* only = (struct ibv_data_buf*)guard_page() - 1;
  *only = (struct ibv_data_buf){only, 1 << 20};
  ibv_wr_set_inline_data_list(qp, TOO_MANY, only);
  report(ibv_wr_complete(qp));
}

/* This one the provider does follow, so the program dies of it. */
static void accepted_send(char** args) {
  struct ibv_send_wr wr = wild_send(1, IBV_WR_SEND);
  wr.next = NULL;
  post_send(begin(args).qp, wr);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(send_count),
                                          SCENARIO(send_opcode),
                                          SCENARIO(receive_count),
                                          SCENARIO(after_a_good_send),
                                          SCENARIO(receive_count_within_the_send_limit),
                                          SCENARIO(shared_receive_count),
                                          SCENARIO(send_to_full_queue),
                                          SCENARIO(chain_to_full_queue),
                                          SCENARIO(receive_to_full_queue),
                                          SCENARIO(sge_list),
                                          SCENARIO(inline_list),
                                          SCENARIO(accepted_send)};
  return RUN_SCENARIO(table, argc, argv);
}
