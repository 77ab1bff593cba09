// usage: devx_cases CASE [RING] [ENDING]
//
// A QP that is made through DEVX sends a hand-made WQE to a verbs QP.
//   ok           the message arrives
//   bad-create   the firmware refuses CREATE_QP, whose CQ does not exist
//   bad-modify   the firmware refuses INIT2RTR_QP, whose MTU is invalid
//   wild         commands with inboxes that are unreadable or too short
// The others give an error CQE that only this program reads:
//   no-peer      the peer is not connected
//   wrong-psn    the two ends disagree on the first PSN
//   no-receive   the peer has posted no receive, and the message is inline
//   lkey         the buffer ends past its MR
//   stale-rkey   a write to an MR that was deregistered
//   short-key    a write past the end of a key that was made through DEVX
//   peer-closed  a first message arrives, and then the peer is destroyed
//   drained      the program moves the QP to the error state, and the request is flushed
//   reconnect    as no-peer; then the QP is reset and connected again, and a message arrives
//
// The QP's CQ is made by ibv_create_cq, unless RING says that DEVX makes it:
//   own-ring     in the host's memory, with entries of 128 bytes
//   gpu-ring     in memory with no access, which needs FAKE_MLX5_PEER_MEMORY; nothing is sent
//
// After an error CQE the program exits with 1, unless ENDING is:
//   query, fail, destroy  it queries the QP, moves it to the error state or destroys it, and is then killed
//   kill, abort, _exit    it just ends in that way
//   unmap                 it unmaps an own-ring, and then exits
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "card/mailbox.h"
#include "check.h"
#include "setup.h"

enum { HEADER_SIZE = 16, QP_COMMAND_SIZE = 272, CAPS_SIZE = 4096, MESSAGE_SIZE = 48, SEGMENT_SIZE = 16 };
enum { LOG_RING_ENTRIES = 9, RING_STRIDE = 128, RING_OFFSET = 4096, RING_BYTES = RING_STRIDE << LOG_RING_ENTRIES };

static char** words;
static uint8_t in[QP_COMMAND_SIZE + 2 * SEGMENT_SIZE];
static uint8_t out[HEADER_SIZE + CAPS_SIZE];

static struct qp_memory {
  _Alignas(4096) uint8_t send_queue[64][MLX5_SEND_WQE_BB];
  uint32_t doorbell[2];
  uint32_t cq_doorbell[2];
  _Alignas(64) char message[64];
} memory = {.message = "a payload that no trace may hold"};

static struct ibv_context* context;
static struct mlx5dv_devx_umem* umem;
static struct mlx5dv_devx_uar* uar;
static struct mlx5dv_cq ring;
static struct mlx5dv_devx_obj* qp;
static uint32_t qp_num;
static uint32_t posted;
static uint32_t polled;

static bool is_case(const char* name) {
  for (char** word = words; *word; ++word)
    if (strcmp(*word, name) == 0) return true;
  return false;
}

static void begin_command(enum opcode opcode, uint32_t number) {
  memset(in, 0, sizeof in);
  set_field(in, IN_OPCODE, opcode);
  set_field(in, OBJECT_NUMBER, number);
}

static void check_firmware(bool has_succeeded) {
  if (has_succeeded) return;
  printf("opcode 0x%04lx: %m, status %#lx, syndrome %#lx\n", get_field(in, IN_OPCODE), get_field(out, OUT_STATUS),
         get_field(out, OUT_SYNDROME));
  exit(1);
}

static void print_capabilities(void) {
  struct mlx5dv_context about = {0};
  CHECK(!mlx5dv_query_device(context, &about));
  begin_command(QUERY_HCA_CAP, 0);
  set_field(in, IN_OP_MOD, 1);  // The current general capabilities.
  check_firmware(!mlx5dv_devx_general_cmd(context, in, HEADER_SIZE, out, sizeof out));
  printf("flags %#lx, log_max_msg %lu\n", about.flags, get_field(out, CAP_LOG_MAX_MSG));
}

static struct mlx5dv_devx_obj* create_object(void) {
  struct mlx5dv_devx_obj* object = mlx5dv_devx_obj_create(context, in, sizeof in, out, HEADER_SIZE);
  check_firmware(object != NULL);
  return object;
}

static void modify_qp(void) { check_firmware(!mlx5dv_devx_obj_modify(qp, in, QP_COMMAND_SIZE, out, HEADER_SIZE)); }

// One inbox ends where its page does, far short of a QP's context. The other has no readable byte.
static void send_wild_commands(void) {
  uint8_t* pages = mmap(NULL, 2 * RING_OFFSET, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(!mprotect(pages + RING_OFFSET, RING_OFFSET, PROT_NONE));
  uint8_t* header = pages + RING_OFFSET - HEADER_SIZE;
  set_field(header, IN_OPCODE, CREATE_QP);
  CHECK(!mlx5dv_devx_obj_create(context, header, HEADER_SIZE, out, HEADER_SIZE));
  CHECK(mlx5dv_devx_general_cmd(context, pages + RING_OFFSET, 0, pages + RING_OFFSET, 0));
  exit(0);
}

static void create_devx_cq(void) {
  const int protection = is_case("gpu-ring") ? PROT_NONE : PROT_READ | PROT_WRITE;
  uint8_t* pages = mmap(NULL, RING_OFFSET + RING_BYTES, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct mlx5dv_devx_umem_in range = {pages, RING_OFFSET + RING_BYTES, IBV_ACCESS_LOCAL_WRITE, .pgsz_bitmap = 4096};
  const struct mlx5dv_devx_umem* registered = mlx5dv_devx_umem_reg_ex(context, &range);
  CHECK(registered);
  if (protection != PROT_NONE) memset(pages + RING_OFFSET, 0xff, RING_BYTES);  // Every entry is invalid.
  begin_command(CREATE_CQ, 0);
  set_field(in, CQC_CQE_SIZE, 1);
  set_field(in, CQC_LOG_CQ_SIZE, LOG_RING_ENTRIES);
  set_field(in, CQC_DBR_UMEM_ID, umem->umem_id);
  set_field(in, CQC_DBR_ADDR, offsetof(struct qp_memory, cq_doorbell));
  set_field(in, CQ_UMEM_ID, registered->umem_id);
  set_field(in, CQ_UMEM_OFFSET, RING_OFFSET);
  create_object();
  ring = (struct mlx5dv_cq){.buf = pages + RING_OFFSET, .cqe_size = RING_STRIDE, .cqn = get_field(out, OBJECT_NUMBER)};
}

static void create_devx_qp(uint32_t pdn) {
  begin_command(CREATE_QP, 0);
  set_field(in, QPC_PD, pdn);
  set_field(in, QPC_LOG_SQ_SIZE, 6);
  set_field(in, QPC_UAR_PAGE, uar->page_id);
  set_field(in, QPC_RQ_TYPE, RQ_NONE);
  set_field(in, QPC_CQN_SND, is_case("bad-create") ? ring.cqn + 999 : ring.cqn);
  set_field(in, QPC_CQN_RCV, ring.cqn);
  set_field(in, QPC_DBR_ADDR, offsetof(struct qp_memory, doorbell));
  set_field(in, QPC_DBR_UMEM_ID, umem->umem_id);
  set_field(in, QP_UMEM_ID, umem->umem_id);
  qp = create_object();
  qp_num = get_field(out, OBJECT_NUMBER);
}

// An indirect key for the first half of a message.
static uint32_t create_short_key(uint32_t pdn, const struct ibv_mr* mr) {
  enum { LOW_BYTE = 0x42, ACCESS_MODE_KLM = 2 };
  begin_command(CREATE_MKEY, 0);
  set_field(in, MKC_ACCESS_MODE, ACCESS_MODE_KLM);
  set_field(in, MKC_LOCAL_WRITE, 1);
  set_field(in, MKC_REMOTE_WRITE, 1);
  set_field(in, MKC_KEY_LOW_BYTE, LOW_BYTE);
  set_field(in, MKC_PD, pdn);
  set_field(in, MKC_START_ADDR, (uintptr_t)mr->addr);
  set_field(in, MKC_LENGTH, MESSAGE_SIZE / 2);
  set_field(in, MKEY_FIRST_ENTRY_KEY, mr->lkey);
  set_field(in, MKEY_FIRST_ENTRY_ADDRESS, (uintptr_t)mr->addr);
  create_object();
  return get_field(out, OBJECT_NUMBER) << 8 | LOW_BYTE;
}

static void connect_devx_qp(const struct ibv_qp* peer) {
  begin_command(RST2INIT_QP, qp_num);
  set_field(in, PATH_PORT, 1);
  modify_qp();

  union ibv_gid gid;
  CHECK(!ibv_query_gid(context, 1, 0, &gid));
  begin_command(INIT2RTR_QP, qp_num);
  set_field(in, QPC_MTU, is_case("bad-modify") ? 7 : IBV_MTU_1024);
  set_field(in, QPC_REMOTE_QPN, peer->qp_num);
  set_field(in, PATH_RLID, 1);
  memcpy(in + PATH_RGID_BYTE, &gid, sizeof gid);
  modify_qp();

  begin_command(RTR2RTS_QP, qp_num);
  set_field(in, PATH_ACK_TIMEOUT, 12);
  set_field(in, QPC_RETRY_COUNT, 3);
  set_field(in, QPC_NEXT_SEND_PSN, is_case("wrong-psn") ? 0x123 : 0);
  modify_qp();
}

static void move_qp(enum opcode opcode) {
  begin_command(opcode, qp_num);
  modify_qp();
}

static void post_receive(struct ibv_qp* peer, uint32_t lkey) {
  struct ibv_sge sge = {(uintptr_t)memory.message, sizeof memory.message, lkey};
  struct ibv_recv_wr wr = {.wr_id = 7, .sg_list = &sge, .num_sge = 1};
  struct ibv_recv_wr* bad_wr;
  CHECK(!ibv_post_recv(peer, &wr, &bad_wr));
}

// A send, or with an rkey a write.
static void post_by_hand(uint32_t lkey, uint32_t rkey) {
  uint8_t* wqe = memory.send_queue[posted];
  uint8_t* end = wqe + SEGMENT_SIZE;
  if (rkey != 0) {
    *(struct mlx5_wqe_raddr_seg*)end =
        (struct mlx5_wqe_raddr_seg){htobe64((uintptr_t)memory.message), htobe32(rkey), 0};
    end += SEGMENT_SIZE;
  }
  if (is_case("no-receive")) {
    enum { INLINE_SIZE = 3 * SEGMENT_SIZE - sizeof(uint32_t) };
    *(uint32_t*)end = htobe32(MLX5_INLINE_SEG | INLINE_SIZE);
    memcpy(end + sizeof(uint32_t), memory.message, INLINE_SIZE);
    end += sizeof(uint32_t) + INLINE_SIZE;
  } else {
    mlx5dv_set_data_seg((void*)end, MESSAGE_SIZE, lkey, (uintptr_t)memory.message + (is_case("lkey") ? 32 : 0));
    end += SEGMENT_SIZE;
  }
  mlx5dv_set_ctrl_seg((void*)wqe, posted, rkey != 0 ? MLX5_OPCODE_RDMA_WRITE : MLX5_OPCODE_SEND, 0, qp_num,
                      MLX5_WQE_CTRL_CQ_UPDATE, (end - wqe) / SEGMENT_SIZE, 0, 0);
  // Pairs with the card's read of the doorbell record.
  __atomic_store_n(&memory.doorbell[MLX5_SND_DBR], htobe32(++posted), __ATOMIC_RELEASE);
  *(volatile uint64_t*)uar->reg_addr = *(uint64_t*)wqe;
}

static bool completes_well(void) {
  const volatile struct mlx5_err_cqe* cqe =
      (void*)((uint8_t*)ring.buf + (size_t)++polled * ring.cqe_size - sizeof *cqe);
  while (cqe->op_own >> 4 == MLX5_CQE_INVALID) usleep(100);
  if (cqe->op_own >> 4 != MLX5_CQE_REQ_ERR) return true;
  printf("syndrome %#x, vendor syndrome %#x\n", cqe->syndrome, cqe->vendor_err_synd);
  return false;
}

static void end_after_error(void) {
  fflush(stdout);
  begin_command(QUERY_QP, qp_num);
  if (is_case("query")) check_firmware(!mlx5dv_devx_obj_query(qp, in, HEADER_SIZE, out, QP_COMMAND_SIZE));
  if (is_case("fail")) move_qp(TO_ERR_QP);
  if (is_case("destroy")) CHECK(!mlx5dv_devx_obj_destroy(qp));
  if (is_case("query") || is_case("fail") || is_case("destroy") || is_case("kill")) raise(SIGKILL);
  if (is_case("abort")) abort();
  if (is_case("_exit")) _exit(1);
  if (is_case("unmap")) CHECK(!munmap(ring.buf, RING_BYTES));
  exit(is_case("drained") ? 0 : 1);
}

static uint32_t choose_rkey(uint32_t pdn, struct ibv_mr* mr) {
  if (is_case("short-key")) return create_short_key(pdn, mr);
  if (!is_case("stale-rkey")) return 0;
  struct ibv_mr* target = ibv_reg_mr(mr->pd, memory.message, sizeof memory.message, ALL_ACCESS);
  const uint32_t rkey = target->rkey;
  CHECK(!ibv_dereg_mr(target));
  return rkey;
}

int main(int argc, char** argv) {
  CHECK(argc > 1);
  words = argv + 1;
  context = open_card();
  print_capabilities();
  if (is_case("wild")) send_wild_commands();

  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_mr* mr = ibv_reg_mr(pd, memory.message, sizeof memory.message, ALL_ACCESS);
  struct ibv_cq* cq = ibv_create_cq(context, 15, NULL, NULL, 0);
  struct ibv_cq* peer_cq = ibv_create_cq(context, 15, NULL, NULL, 0);
  const struct ibv_qp_cap cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
  struct ibv_qp_init_attr attr = {.send_cq = peer_cq, .recv_cq = peer_cq, .cap = cap, .qp_type = IBV_QPT_RC};
  struct ibv_qp* peer = ibv_create_qp(pd, &attr);
  umem = mlx5dv_devx_umem_reg(context, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
  uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF);
  CHECK(mr && cq && peer && umem && uar);
  struct mlx5dv_pd raw_pd = {0};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {pd, &raw_pd}, .cq = {cq, &ring}}, MLX5DV_OBJ_PD | MLX5DV_OBJ_CQ));
  if (is_case("own-ring") || is_case("gpu-ring")) create_devx_cq();

  create_devx_qp(raw_pd.pdn);
  connect_devx_qp(peer);
  if (is_case("gpu-ring")) return 0;
  if (is_case("reconnect")) {
    post_by_hand(mr->lkey, 0);
    CHECK(!completes_well());
    move_qp(TO_RST_QP);
    memory.doorbell[MLX5_SND_DBR] = posted = 0;
    connect_devx_qp(peer);
  }
  if (!is_case("no-peer")) connect_qp(peer, qp_num);
  if (!is_case("no-peer") && !is_case("no-receive")) post_receive(peer, mr->lkey);
  if (is_case("drained")) move_qp(TO_ERR_QP);
  post_by_hand(mr->lkey, choose_rkey(raw_pd.pdn, mr));
  if (!completes_well()) end_after_error();
  struct ibv_wc wc;
  while (ibv_poll_cq(peer_cq, 1, &wc) == 0) usleep(100);
  printf("received %u bytes\n", wc.byte_len);
  CHECK(!ibv_destroy_qp(peer));
  if (is_case("peer-closed")) {
    post_by_hand(mr->lkey, 0);
    if (!completes_well()) end_after_error();
  }

  CHECK(!mlx5dv_devx_obj_destroy(qp));
  if (is_case("own-ring")) return 0;
  CHECK(!mlx5dv_devx_umem_dereg(umem));
  mlx5dv_devx_free_uar(uar);
  CHECK(!ibv_destroy_cq(cq) && !ibv_destroy_cq(peer_cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd));
  CHECK(!ibv_close_device(context));
}
