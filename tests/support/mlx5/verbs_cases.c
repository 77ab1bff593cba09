// usage: verbs_cases CASE [old|new|dv]
//
// Two RC QPs in one process, on the real libmlx5. Prints each completion. The cases are listed above main.
// `old` uses ibv_post_send and ibv_poll_cq, `new` uses ibv_wr_* and ibv_start_poll, and `dv` uses those on queues that
// come from mlx5dv_create_qp and mlx5dv_create_cq.
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "setup.h"

enum api { API_OLD, API_NEW, API_DV };

static enum api api;
static struct ibv_context* context;
static struct ibv_pd* pd;
static struct ibv_cq* cq;
static struct ibv_qp* sender;
static struct ibv_qp_ex* sender_ex;  // Fetched once, as programs do.
static struct ibv_qp* receiver;
static uint32_t key;  // On mlx5 an MR's lkey and rkey are the same.
static uint64_t next_wr_id = 1;

// One MR covers both.
static struct {
  _Alignas(8) char source[4096];
  char target[4096];
} memory;

static struct ibv_cq* create_cq(uint32_t entries) {
  if (api == API_OLD) return ibv_create_cq(context, entries, NULL, NULL, 0);
  struct ibv_cq_init_attr_ex attr = {.cqe = entries, .wc_flags = IBV_WC_STANDARD_FLAGS};
  if (api == API_NEW) return ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr));
  struct mlx5dv_cq_init_attr mlx5_attr = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 128};
  return ibv_cq_ex_to_cq(mlx5dv_create_cq(context, &attr, &mlx5_attr));
}

static struct ibv_qp* create_qp(void) {
  const struct ibv_qp_cap cap = {
      .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 64};
  if (api == API_OLD)
    return ibv_create_qp(pd,
                         &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = IBV_QPT_RC});
  struct ibv_qp_init_attr_ex attr = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = cap,
                                     .qp_type = IBV_QPT_RC,
                                     .pd = pd,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                     .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                                                       IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};
  if (api == API_NEW) return ibv_create_qp_ex(context, &attr);
  return mlx5dv_create_qp(context, &attr, &(struct mlx5dv_qp_init_attr){0});
}

static void post_receive(uint32_t length, uint32_t lkey) {
  struct ibv_sge sge = {(uintptr_t)memory.target, length, lkey};
  struct ibv_recv_wr wr = {.wr_id = 100 + next_wr_id++, .sg_list = &sge, .num_sge = 1};
  struct ibv_recv_wr* bad_wr;
  CHECK(!ibv_post_recv(receiver, &wr, &bad_wr));
}

static int post_with_keys(enum ibv_wr_opcode opcode, uint32_t length, unsigned flags, uint32_t lkey, uint32_t rkey) {
  const uint64_t target = (uintptr_t)memory.target;
  if (api == API_OLD) {
    struct ibv_sge sge = {(uintptr_t)memory.source, length, lkey};
    struct ibv_send_wr wr = {.wr_id = next_wr_id++,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = flags,
                             .wr.rdma = {target, rkey}};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      wr.wr.atomic.compare_add = 1;
      wr.wr.atomic.rkey = rkey;
    }
    struct ibv_send_wr* bad_wr;
    return ibv_post_send(sender, &wr, &bad_wr);
  }
  ibv_wr_start(sender_ex);
  sender_ex->wr_id = next_wr_id++;
  sender_ex->wr_flags = flags;
  if (opcode == IBV_WR_SEND) ibv_wr_send(sender_ex);
  if (opcode == IBV_WR_RDMA_WRITE) ibv_wr_rdma_write(sender_ex, rkey, target);
  if (opcode == IBV_WR_RDMA_READ) ibv_wr_rdma_read(sender_ex, rkey, target);
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) ibv_wr_atomic_fetch_add(sender_ex, rkey, target, 1);
  if (flags & IBV_SEND_INLINE)
    ibv_wr_set_inline_data(sender_ex, memory.source, length);
  else
    ibv_wr_set_sge(sender_ex, lkey, (uintptr_t)memory.source, length);
  return ibv_wr_complete(sender_ex);
}

static int post(enum ibv_wr_opcode opcode, uint32_t length, unsigned flags) {
  return post_with_keys(opcode, length, flags, key, key);
}

static int poll_one(struct ibv_wc* wc) {
  if (api == API_OLD) return ibv_poll_cq(cq, 1, wc);
  struct ibv_cq_ex* cq_ex = (struct ibv_cq_ex*)cq;
  if (ibv_start_poll(cq_ex, &(struct ibv_poll_cq_attr){0})) return 0;
  *wc = (struct ibv_wc){.wr_id = cq_ex->wr_id, .status = cq_ex->status};
  if (wc->status) wc->vendor_err = ibv_wc_read_vendor_err(cq_ex);
  ibv_end_poll(cq_ex);
  return 1;
}

static void await_completions(int count) {
  for (int i = 0; i < count; ++i) {
    struct ibv_wc wc;
    while (poll_one(&wc) != 1) usleep(100);
    printf("wr_id %lu: %s, vendor_err %#x\n", wc.wr_id, ibv_wc_status_str(wc.status), wc.status ? wc.vendor_err : 0);
  }
}

static void every_operation(void) {
  for (uint32_t length = 16; length <= 1024; length *= 8) {
    memset(memory.source, length / 8, length);
    post_receive(1024, key);
    post(IBV_WR_SEND, length, IBV_SEND_SIGNALED | (length < 64 ? IBV_SEND_INLINE : 0));
    await_completions(2);
    CHECK(memcmp(memory.source, memory.target, length) == 0);
  }
  uint64_t* counter = (uint64_t*)memory.source;
  *counter = 41;
  post(IBV_WR_RDMA_WRITE, 8, 0);
  post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_SEND_SIGNALED);
  post(IBV_WR_RDMA_READ, 8, IBV_SEND_SIGNALED);
  await_completions(2);
  CHECK(*counter == 42);
}

// The first request fails, and the two behind it are flushed.
static void post_three(uint32_t first_lkey, uint32_t first_rkey) {
  post_with_keys(IBV_WR_RDMA_WRITE, 256, 0, first_lkey, first_rkey);
  post(IBV_WR_RDMA_WRITE, 256, 0);
  post(IBV_WR_RDMA_READ, 256, IBV_SEND_SIGNALED);
  await_completions(3);
}

static void wrong_lkey(void) { post_three(key + 1, key); }
static void wrong_rkey(void) { post_three(key, key + 1); }

static void destroyed_peer(void) {
  CHECK(!ibv_destroy_qp(receiver));
  receiver = NULL;
  post_three(key, key);
}

static void exchange(uint32_t length, uint32_t receive_length, uint32_t receive_lkey) {
  post_receive(receive_length, receive_lkey);
  post(IBV_WR_SEND, length, IBV_SEND_SIGNALED);
  await_completions(2);
}

// The card puts these 32 bytes in the CQE, where libmlx5 reads slid, sl and src_qp.
static void small_message(void) {
  strcpy(memory.source, "0123456789abcdefghijklSECRETstuv");
  exchange(32, 64, key);
}

static void short_receive(void) { exchange(256, 64, key); }
static void wrong_receive_lkey(void) { exchange(256, 256, key + 1); }

// libmlx5 swaps wr_complete at RESET and at RTS.
static void reconnect(void) {
  for (int i = 0; i < 3; ++i) {
    post(IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
    await_completions(1);
    CHECK(!ibv_modify_qp(sender, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    connect_qp(sender, receiver->qp_num);
  }
}

static void no_receive(void) {
  post(IBV_WR_SEND, 256, IBV_SEND_SIGNALED);
  await_completions(1);
}

static void fill_send_queue(void) {
  int posted = 0;
  int error;
  while ((error = post(IBV_WR_RDMA_WRITE, 8, 0)) == 0) ++posted;
  printf("after %d: %s\n", posted, strerror(error));
}

static void too_long_for_inline(void) { puts(strerror(post(IBV_WR_RDMA_WRITE, 1024, IBV_SEND_INLINE))); }

// libmlx5 answers ENOMEM to ibv_post_send, and EINVAL to ibv_wr_complete.
static void send_unconnected(void) { puts(strerror(post(IBV_WR_SEND, 8, IBV_SEND_SIGNALED))); }

static void overrun_cq(void) {
  for (int i = 0; i < 8; ++i) post(IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
  struct ibv_async_event event;
  CHECK(!ibv_get_async_event(context, &event));
  puts(ibv_event_type_str(event.event_type));
  ibv_ack_async_event(&event);
}

// Each size is within the device's limits, but together they make too large a queue.
static void create_too_big_qp(void) {
  const struct ibv_qp_cap cap = {.max_send_wr = 32768, .max_recv_wr = 16, .max_send_sge = 8, .max_recv_sge = 1};
  struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = IBV_QPT_RC};
  CHECK(ibv_create_qp(pd, &attr));
}

static const struct test_case {
  const char* name;
  void (*run)(void);
} CASES[] = {
    {"ok", every_operation},
    {"lkey", wrong_lkey},
    {"rkey", wrong_rkey},
    {"no-peer", destroyed_peer},
    {"small", small_message},
    {"short", short_receive},
    {"recv-lkey", wrong_receive_lkey},
    {"reconnect", reconnect},
    {"rnr", no_receive},
    {"full", fill_send_queue},
    {"inline", too_long_for_inline},
    {"unconnected", send_unconnected},
    {"overrun", overrun_cq},
    {"too-big", create_too_big_qp},
};

int main(int argc, char** argv) {
  const struct test_case* chosen = NULL;
  for (size_t i = 0; argc > 1 && i < sizeof CASES / sizeof CASES[0]; ++i)
    if (strcmp(argv[1], CASES[i].name) == 0) chosen = &CASES[i];
  CHECK(chosen);
  if (argc > 2 && strcmp(argv[2], "new") == 0) api = API_NEW;
  if (argc > 2 && strcmp(argv[2], "dv") == 0) api = API_DV;

  context = open_card();
  CHECK(pd = ibv_alloc_pd(context));
  struct ibv_mr* mr = ibv_reg_mr(pd, &memory, sizeof memory, ALL_ACCESS);
  CHECK(mr);
  key = mr->lkey;
  CHECK(cq = create_cq(chosen->run == overrun_cq ? 3 : 64));
  CHECK(sender = create_qp());
  CHECK(receiver = create_qp());
  if (api != API_OLD) sender_ex = ibv_qp_to_qp_ex(sender);
  if (chosen->run != send_unconnected) {
    connect_qp(sender, receiver->qp_num);
    connect_qp(receiver, sender->qp_num);
  }

  chosen->run();

  CHECK(!ibv_destroy_qp(sender));
  CHECK(!receiver || !ibv_destroy_qp(receiver));
  CHECK(!ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
}
