/* Just enough of libibverbs, with no lock: one would order the threads, and hide the recorder's races from the
 * sanitizer. Each thread polls what it posted itself, whichever CQ it asks. */
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_reg_mr

enum { RING = 64 };

static _Thread_local struct ibv_wc ring[RING];
static _Thread_local unsigned added, polled;

/* A request with no SGE is refused, and one with no bytes fails in its completion. */
static int complete(const struct ibv_qp* qp, uint64_t wr_id, int num_sge, const struct ibv_sge* sge,
                    enum ibv_wc_opcode opcode) {
  if (!num_sge) return EINVAL;
  ring[added++ % RING] = (struct ibv_wc){.wr_id = wr_id,
                                         .status = sge->length ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR,
                                         .opcode = opcode,
                                         .qp_num = qp->qp_num};
  return 0;
}

static int post_send(struct ibv_qp* qp, struct ibv_send_wr* wr, struct ibv_send_wr** bad_wr) {
  while (wr && !complete(qp, wr->wr_id, wr->num_sge, wr->sg_list, IBV_WC_SEND)) wr = wr->next;
  if (wr) *bad_wr = wr;
  return wr ? EINVAL : 0;
}

static int post_recv(struct ibv_qp* qp, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad_wr) {
  return complete(qp, wr->wr_id, wr->num_sge, wr->sg_list, IBV_WC_RECV);
}

static int poll_cq(struct ibv_cq* cq, int room, struct ibv_wc* wc) {
  int count = 0;
  while (count < room && polled != added) wc[count++] = ring[polled++ % RING];
  return count;
}

static int req_notify_cq(struct ibv_cq* cq, int solicited_only) { return 0; }

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  struct ibv_context* context = calloc(1, sizeof *context);
  context->device = device;
  context->ops = (struct ibv_context_ops){
      .post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq, .req_notify_cq = req_notify_cq};
  return context;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  struct ibv_pd* pd = calloc(1, sizeof *pd);
  pd->context = context;
  return pd;
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* pd, void* addr, size_t length, int access) {
  errno = EINVAL;
  struct ibv_mr* mr = length ? calloc(1, sizeof *mr) : NULL;
  if (mr) *mr = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = addr, .length = length};
  return mr;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int cqe, void* cq_context, struct ibv_comp_channel* channel,
                             int comp_vector) {
  struct ibv_cq* cq = calloc(1, sizeof *cq);
  cq->context = context;
  return cq;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* attr) {
  static uint32_t numbers = 16;
  struct ibv_qp* qp = calloc(1, sizeof *qp);
  *qp = (struct ibv_qp){.context = pd->context,
                        .pd = pd,
                        .send_cq = attr->send_cq,
                        .recv_cq = attr->recv_cq,
                        .qp_num = __atomic_add_fetch(&numbers, 1, __ATOMIC_RELAXED),
                        .qp_type = attr->qp_type};
  return qp;
}

static int release(void* object) {
  free(object);
  return 0;
}

int ibv_dereg_mr(struct ibv_mr* mr) { return release(mr); }
int ibv_destroy_qp(struct ibv_qp* qp) { return release(qp); }
int ibv_destroy_cq(struct ibv_cq* cq) { return release(cq); }
