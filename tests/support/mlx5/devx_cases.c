// usage: devx_cases CASE
//
// A QP that is made through DEVX sends a hand-made WQE to a verbs QP.
//   ok          the message arrives
//   bad-create  the firmware refuses CREATE_QP, whose CQ does not exist
//   bad-modify  the firmware refuses INIT2RTR_QP, whose MTU is invalid
//   no-peer     the peer is not connected, which gives an error CQE that only this program reads
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "card/mailbox.h"
#include "check.h"
#include "setup.h"

enum { HEADER_SIZE = 16, QP_COMMAND_SIZE = 272, CAPS_SIZE = 4096, MESSAGE_SIZE = 48 };

static const char* chosen_case;
static uint8_t in[QP_COMMAND_SIZE];
static uint8_t out[HEADER_SIZE + CAPS_SIZE];

static struct qp_memory {
  _Alignas(4096) uint8_t send_queue[4096];
  uint32_t doorbell[2];
  _Alignas(64) uint8_t message[64];
} memory;

static bool is_case(const char* name) { return strcmp(chosen_case, name) == 0; }

static void begin_command(enum opcode opcode, uint32_t qp_num) {
  memset(in, 0, sizeof in);
  set_field(in, IN_OPCODE, opcode);
  set_field(in, OBJECT_NUMBER, qp_num);
}

static void check_firmware(bool has_succeeded) {
  if (has_succeeded) return;
  printf("opcode 0x%04lx: %m, status %#lx, syndrome %#lx\n", get_field(in, IN_OPCODE), get_field(out, OUT_STATUS),
         get_field(out, OUT_SYNDROME));
  exit(1);
}

static void print_capabilities(struct ibv_context* context) {
  struct mlx5dv_context about = {0};
  CHECK(!mlx5dv_query_device(context, &about));
  begin_command(QUERY_HCA_CAP, 0);
  set_field(in, IN_OP_MOD, 1);  // The current general capabilities.
  check_firmware(!mlx5dv_devx_general_cmd(context, in, HEADER_SIZE, out, sizeof out));
  printf("flags %#lx, log_max_msg %lu\n", about.flags, get_field(out, CAP_LOG_MAX_MSG));
}

static struct mlx5dv_devx_obj* create_devx_qp(struct ibv_context* context, uint32_t pdn, uint32_t cqn,
                                              uint32_t uar_page, uint32_t umem_id) {
  begin_command(CREATE_QP, 0);
  set_field(in, QPC_PD, pdn);
  set_field(in, QPC_LOG_SQ_SIZE, 6);
  set_field(in, QPC_UAR_PAGE, uar_page);
  set_field(in, QPC_RQ_TYPE, RQ_NONE);
  set_field(in, QPC_CQN_SND, is_case("bad-create") ? cqn + 999 : cqn);
  set_field(in, QPC_CQN_RCV, cqn);
  set_field(in, QPC_DBR_ADDR, offsetof(struct qp_memory, doorbell));
  set_field(in, QPC_DBR_UMEM_ID, umem_id);
  set_field(in, QP_UMEM_ID, umem_id);
  struct mlx5dv_devx_obj* qp = mlx5dv_devx_obj_create(context, in, sizeof in, out, HEADER_SIZE);
  check_firmware(qp != NULL);
  return qp;
}

static void connect_devx_qp(struct mlx5dv_devx_obj* qp, uint32_t qp_num, struct ibv_qp* peer) {
  begin_command(RST2INIT_QP, qp_num);
  set_field(in, PATH_PORT, 1);
  check_firmware(!mlx5dv_devx_obj_modify(qp, in, sizeof in, out, HEADER_SIZE));

  union ibv_gid gid;
  CHECK(!ibv_query_gid(peer->context, 1, 0, &gid));
  begin_command(INIT2RTR_QP, qp_num);
  set_field(in, QPC_MTU, is_case("bad-modify") ? 7 : IBV_MTU_1024);
  set_field(in, QPC_REMOTE_QPN, peer->qp_num);
  set_field(in, PATH_RLID, 1);
  memcpy(in + PATH_RGID_BYTE, &gid, sizeof gid);
  check_firmware(!mlx5dv_devx_obj_modify(qp, in, sizeof in, out, HEADER_SIZE));

  begin_command(RTR2RTS_QP, qp_num);
  set_field(in, PATH_ACK_TIMEOUT, 12);
  set_field(in, QPC_RETRY_COUNT, 3);
  check_firmware(!mlx5dv_devx_obj_modify(qp, in, sizeof in, out, HEADER_SIZE));
}

static void post_receive(struct ibv_qp* qp, uint32_t lkey) {
  struct ibv_sge sge = {(uintptr_t)memory.message, sizeof memory.message, lkey};
  struct ibv_recv_wr wr = {.wr_id = 7, .sg_list = &sge, .num_sge = 1};
  struct ibv_recv_wr* bad_wr;
  CHECK(!ibv_post_recv(qp, &wr, &bad_wr));
}

static void post_send_by_hand(uint32_t qp_num, uint32_t lkey, const struct mlx5dv_devx_uar* uar) {
  enum { SEGMENTS = 2 };
  struct mlx5_wqe_ctrl_seg* control = (void*)memory.send_queue;
  mlx5dv_set_ctrl_seg(control, 0, MLX5_OPCODE_SEND, 0, qp_num, MLX5_WQE_CTRL_CQ_UPDATE, SEGMENTS, 0, 0);
  mlx5dv_set_data_seg((void*)(control + 1), MESSAGE_SIZE, lkey, (uintptr_t)memory.message);
  // Pairs with the card's read of the doorbell record.
  __atomic_store_n(&memory.doorbell[MLX5_SND_DBR], htobe32(1), __ATOMIC_RELEASE);
  *(volatile uint64_t*)uar->reg_addr = *(uint64_t*)control;
}

static void await_send_by_hand(const struct mlx5dv_cq* cq) {
  const volatile struct mlx5_err_cqe* cqe = cq->buf;
  while (cqe->op_own >> 4 == MLX5_CQE_INVALID) usleep(100);
  if (cqe->op_own >> 4 != MLX5_CQE_REQ_ERR) return;
  printf("syndrome %#x, vendor syndrome %#x\n", cqe->syndrome, cqe->vendor_err_synd);
  exit(1);
}

int main(int argc, char** argv) {
  CHECK(argc > 1);
  chosen_case = argv[1];
  struct ibv_context* context = open_card();
  print_capabilities(context);

  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_mr* mr = ibv_reg_mr(pd, memory.message, sizeof memory.message, ALL_ACCESS);
  struct ibv_cq* cq = ibv_create_cq(context, 15, NULL, NULL, 0);
  struct ibv_cq* peer_cq = ibv_create_cq(context, 15, NULL, NULL, 0);
  const struct ibv_qp_cap cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
  struct ibv_qp_init_attr attr = {.send_cq = peer_cq, .recv_cq = peer_cq, .cap = cap, .qp_type = IBV_QPT_RC};
  struct ibv_qp* peer = ibv_create_qp(pd, &attr);
  struct mlx5dv_devx_umem* umem = mlx5dv_devx_umem_reg(context, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
  struct mlx5dv_devx_uar* uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF);
  CHECK(mr && cq && peer && umem && uar);
  struct mlx5dv_pd raw_pd = {0};
  struct mlx5dv_cq raw_cq = {0};
  CHECK(
      !mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {pd, &raw_pd}, .cq = {cq, &raw_cq}}, MLX5DV_OBJ_PD | MLX5DV_OBJ_CQ));

  struct mlx5dv_devx_obj* qp = create_devx_qp(context, raw_pd.pdn, raw_cq.cqn, uar->page_id, umem->umem_id);
  const uint32_t qp_num = get_field(out, OBJECT_NUMBER);
  connect_devx_qp(qp, qp_num, peer);
  if (!is_case("no-peer")) {
    connect_qp(peer, qp_num);
    post_receive(peer, mr->lkey);
  }
  post_send_by_hand(qp_num, mr->lkey, uar);
  await_send_by_hand(&raw_cq);
  struct ibv_wc wc;
  while (ibv_poll_cq(peer_cq, 1, &wc) == 0) usleep(100);
  printf("received %u bytes\n", wc.byte_len);

  CHECK(!mlx5dv_devx_obj_destroy(qp) && !mlx5dv_devx_umem_dereg(umem) && !ibv_destroy_qp(peer));
  mlx5dv_devx_free_uar(uar);
  CHECK(!ibv_destroy_cq(cq) && !ibv_destroy_cq(peer_cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd));
  CHECK(!ibv_close_device(context));
}
