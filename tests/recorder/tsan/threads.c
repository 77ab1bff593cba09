/* Many threads in the recorder at once. Each scenario makes THREADS * ROUNDS calls of ibv_post_send. */
#include <infiniband/verbs.h>
#include <pthread.h>

#include "scenario.h"

enum { THREADS = 6, ROUNDS = 4000, ROUNDS_PER_SHORT_THREAD = 20 };

static struct ibv_device device = {.name = "fake0"};
static struct ibv_pd* pd;
static struct ibv_qp* shared_qp;

static struct ibv_pd* new_pd(void) { return ibv_alloc_pd(ibv_open_device(&device)); }

static struct ibv_qp* new_qp(struct ibv_pd* domain, struct ibv_cq* cq) {
  if (!cq) cq = ibv_create_cq(domain->context, 8, NULL, NULL, 0);
  return ibv_create_qp(
      domain, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {8, 8, 1, 1, 0}, .qp_type = IBV_QPT_RC});
}

static int send_chain(struct ibv_qp* qp, int requests, int num_sge, uint32_t length) {
  struct ibv_sge sge = {.length = length};
  struct ibv_send_wr last = {
      .sg_list = &sge, .num_sge = num_sge, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  struct ibv_send_wr first = last;
  struct ibv_send_wr* bad_wr;
  first.next = &last;
  return ibv_post_send(qp, requests == 2 ? &first : &last, &bad_wr);
}

/* Odd rounds take the recorder's general way, and even ones its short one. */
static void traffic(struct ibv_qp* qp, int round) {
  struct ibv_sge sge = {.length = 8};
  struct ibv_recv_wr* bad_wr;
  struct ibv_wc wc[4];
  NEED(!send_chain(qp, 1 + round % 2, 1, 8) && ibv_poll_cq(qp->send_cq, 4, wc) == 1 + round % 2);
  NEED(!ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &bad_wr));
  NEED(ibv_poll_cq(qp->recv_cq, 4, wc) == 1);
  NEED(round % 16 != 0 || !ibv_req_notify_cq(qp->recv_cq, 0));
  NEED(ibv_poll_cq(qp->recv_cq, 4, wc) == 0);
}

static void in_threads(void* (*work)(void*)) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) NEED(!pthread_create(&threads[i], NULL, work, NULL));
  for (int i = 0; i < THREADS; i++) NEED(!pthread_join(threads[i], NULL));
}

static void beside_shared_qp(void* (*work)(void*)) {
  pd = new_pd();
  shared_qp = new_qp(pd, NULL);
  in_threads(work);
}

static void* use_own_device(void* unused) {
  struct ibv_qp* qp = new_qp(new_pd(), NULL);
  for (int i = 0; i < ROUNDS; i++) traffic(qp, i);
  return NULL;
}

static void* use_shared_qp(void* unused) {
  for (int i = 0; i < ROUNDS; i++) traffic(shared_qp, i);
  return NULL;
}

static void* churn_objects(void* unused) {
  for (int i = 0; i < ROUNDS; i++) {
    struct ibv_mr* mr = (ibv_reg_mr)(pd, &device, sizeof device, 0);
    struct ibv_qp* qp = new_qp(pd, i % 2 ? shared_qp->send_cq : NULL);
    struct ibv_cq* cq = qp->send_cq;
    traffic(i % 3 ? qp : shared_qp, i);
    NEED(!ibv_destroy_qp(qp) && !ibv_dereg_mr(mr) && (i % 2 || !ibv_destroy_cq(cq)));
  }
  return NULL;
}

static void* live_briefly(void* unused) {
  for (int i = 0; i < ROUNDS_PER_SHORT_THREAD; i++) traffic(shared_qp, i);
  return NULL;
}

static void* churn_threads(void* unused) {
  for (int i = 0; i < ROUNDS / ROUNDS_PER_SHORT_THREAD; i++) {
    pthread_t thread;
    NEED(!pthread_create(&thread, NULL, live_briefly, NULL) && !pthread_join(thread, NULL));
  }
  return NULL;
}

static void* fail(void* unused) {
  struct ibv_wc wc;
  for (int i = 0; i < ROUNDS; i += 2) {
    NEED(!(ibv_reg_mr)(pd, &device, 0, 0) && send_chain(shared_qp, 1, 0, 8) == EINVAL);
    NEED(!send_chain(shared_qp, 1, 1, 0) && ibv_poll_cq(shared_qp->send_cq, 1, &wc) == 1 && wc.status);
  }
  return NULL;
}

static void first_calls(char** args) { in_threads(use_own_device); }
static void one_qp(char** args) { beside_shared_qp(use_shared_qp); }
static void object_churn(char** args) { beside_shared_qp(churn_objects); }
static void thread_churn(char** args) { beside_shared_qp(churn_threads); }
static void failures(char** args) { beside_shared_qp(fail); }

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(first_calls), SCENARIO(one_qp), SCENARIO(object_churn),
                                          SCENARIO(thread_churn), SCENARIO(failures)};
  return RUN_SCENARIO(table, argc, argv);
}
