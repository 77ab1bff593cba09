/* A libibverbs.so.1 whose device does no work and takes no lock, so that any time added to a load is the tracer's. */
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { RING = 64, ALIGNMENT = 256 };

struct completion {
  uint64_t wr_id;
  uint32_t qp_num;
  enum ibv_wc_opcode opcode;
};

struct null_cq {
  struct ibv_cq_ex base;
  unsigned added, polled;
  struct completion ring[RING];
};

/* Objects of different threads must not share a cache line. */
static void* allocate(size_t size) {
  return memset(aligned_alloc(ALIGNMENT, (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT), 0, size);
}

static void complete(struct ibv_cq* base, const struct ibv_qp* qp, uint64_t wr_id, enum ibv_wc_opcode opcode) {
  struct null_cq* cq = (struct null_cq*)base;
  cq->ring[cq->added++ % RING] = (struct completion){wr_id, qp->qp_num, opcode};
}

static int post_send(struct ibv_qp* qp, struct ibv_send_wr* wr, struct ibv_send_wr** bad_wr) {
  for (; wr; wr = wr->next) complete(qp->send_cq, qp, wr->wr_id, IBV_WC_RDMA_WRITE);
  return 0;
}

static int post_recv(struct ibv_qp* qp, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad_wr) {
  for (; wr; wr = wr->next) complete(qp->recv_cq, qp, wr->wr_id, IBV_WC_RECV);
  return 0;
}

static int poll_cq(struct ibv_cq* base, int room, struct ibv_wc* wc) {
  struct null_cq* cq = (struct null_cq*)base;
  int count = 0;
  for (; count < room && cq->polled != cq->added; count++) {
    const struct completion* next = &cq->ring[cq->polled++ % RING];
    wc[count] = (struct ibv_wc){.wr_id = next->wr_id, .opcode = next->opcode, .byte_len = 64, .qp_num = next->qp_num};
  }
  return count;
}

static const struct completion* current(struct ibv_cq_ex* base) {
  struct null_cq* cq = (struct null_cq*)base;
  return &cq->ring[(cq->polled - 1) % RING];
}

static int next_poll(struct ibv_cq_ex* base) {
  struct null_cq* cq = (struct null_cq*)base;
  if (cq->polled == cq->added) return ENOENT;
  base->wr_id = cq->ring[cq->polled++ % RING].wr_id;
  return 0;
}

static int start_poll(struct ibv_cq_ex* cq, struct ibv_poll_cq_attr* attr) { return next_poll(cq); }
static void end_poll(struct ibv_cq_ex* cq) {}
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex* cq) { return current(cq)->opcode; }
static uint32_t read_qp_num(struct ibv_cq_ex* cq) { return current(cq)->qp_num; }
static uint32_t read_byte_len(struct ibv_cq_ex* cq) { return 64; }
static uint32_t read_zero(struct ibv_cq_ex* cq) { return 0; }

static struct ibv_cq_ex* create_cq_ex(struct ibv_context* context, struct ibv_cq_init_attr_ex* attr) {
  struct ibv_cq_ex* cq = allocate(sizeof(struct null_cq));
  *cq = (struct ibv_cq_ex){.context = context,
                           .cqe = (int)attr->cqe,
                           .start_poll = start_poll,
                           .next_poll = next_poll,
                           .end_poll = end_poll,
                           .read_opcode = read_opcode,
                           .read_vendor_err = read_zero,
                           .read_byte_len = read_byte_len,
                           .read_qp_num = read_qp_num,
                           .read_wc_flags = read_zero};
  return cq;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int cqe, void* cq_context, struct ibv_comp_channel* channel,
                             int comp_vector) {
  return ibv_cq_ex_to_cq(create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = cqe}));
}

static void wr_start(struct ibv_qp_ex* qp) {}
static void wr_set_sge(struct ibv_qp_ex* qp, uint32_t lkey, uint64_t addr, uint32_t length) {}
static int wr_complete(struct ibv_qp_ex* qp) { return 0; }

static void wr_rdma_write(struct ibv_qp_ex* qp, uint32_t rkey, uint64_t remote_addr) {
  complete(qp->qp_base.send_cq, &qp->qp_base, qp->wr_id, IBV_WC_RDMA_WRITE);
}

static struct ibv_qp* new_qp(struct ibv_pd* pd, struct ibv_cq* send_cq, struct ibv_cq* recv_cq) {
  static _Atomic uint32_t numbers = 16;
  struct ibv_qp_ex* qp = allocate(sizeof *qp);
  *qp = (struct ibv_qp_ex){
      .qp_base = {pd->context, NULL, pd, send_cq, recv_cq, .qp_num = ++numbers, .qp_type = IBV_QPT_RC},
      .wr_start = wr_start,
      .wr_rdma_write = wr_rdma_write,
      .wr_set_sge = wr_set_sge,
      .wr_complete = wr_complete};
  return &qp->qp_base;
}

static struct ibv_qp* create_qp_ex(struct ibv_context* context, struct ibv_qp_init_attr_ex* attr) {
  return new_qp(attr->pd, attr->send_cq, attr->recv_cq);
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* attr) {
  return new_qp(pd, attr->send_cq, attr->recv_cq);
}

struct ibv_qp_ex* ibv_qp_to_qp_ex(struct ibv_qp* qp) {
  return (struct ibv_qp_ex*)qp;
}

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask) {
  qp->state = attr->qp_state;
  return 0;
}

struct ibv_device** ibv_get_device_list(int* num_devices) {
  static struct ibv_device device = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "null0"};
  static struct ibv_device* devices[] = {&device, NULL};
  if (num_devices) *num_devices = 1;
  return devices;
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  struct verbs_context* table = allocate(sizeof *table);
  *table =
      (struct verbs_context){.create_cq_ex = create_cq_ex,
                             .create_qp_ex = create_qp_ex,
                             .sz = sizeof *table,
                             .context = {.device = device,
                                         .ops = {.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv},
                                         .cmd_fd = -1,
                                         .async_fd = -1,
                                         .abi_compat = __VERBS_ABI_IS_EXTENDED}};
  return &table->context;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* attr) {
  *attr = (struct ibv_device_attr){.max_qp_wr = 4096, .max_sge = 8, .max_cqe = 4096, .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port_num, struct _compat_ibv_port_attr* attr) {
  ((struct ibv_port_attr*)attr)->state = IBV_PORT_ACTIVE;
  return 0;
}

int ibv_query_gid(struct ibv_context* context, uint8_t port_num, int index, union ibv_gid* gid) {
  *gid = (union ibv_gid){0};
  return 0;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  struct ibv_pd* pd = allocate(sizeof *pd);
  pd->context = context;
  return pd;
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* pd, void* addr, size_t length, int access) {
  static _Atomic uint32_t keys = 0x100;
  struct ibv_mr* mr = allocate(sizeof *mr);
  uint32_t key = ++keys;
  *mr = (struct ibv_mr){pd->context, pd, addr, length, .lkey = key, .rkey = key};
  return mr;
}
