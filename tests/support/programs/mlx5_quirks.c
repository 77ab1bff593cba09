/* What a program sees of libmlx5 and of no other provider. It runs on the simulated card, as RoCE. */
#include <infiniband/mlx5dv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../mlx5/card/mailbox.h"
#include "loop.h"

static struct loop mlx5_loop(void) {
  struct mlx5dv_context_attr context_attr = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
  struct loop loop = loop_on(mlx5dv_open_device(first_device(), &context_attr));
  NEED(loop.cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(loop.context, &(struct ibv_cq_init_attr_ex){.cqe = 8}, NULL)));
  struct ibv_qp_init_attr_ex attr = loop_qp_attr_ex(&loop, IBV_QPT_RC);
  NEED(loop.qp = mlx5dv_create_qp(loop.context, &attr, NULL));
  return loop;
}

static void write_batch(const struct loop* loop, struct ibv_qp_ex* qp, uint64_t wr_id) {
  ibv_wr_start(qp);
  qp->wr_id = wr_id;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_write(qp, loop->mr->rkey, (uintptr_t)loop->buffer + 64);
  ibv_wr_set_sge(qp, loop->mr->lkey, (uintptr_t)loop->buffer, 8);
  int error = ibv_wr_complete(qp);
  printf("batch %lu: %s\n", wr_id, errno_name(error));
  if (error) return;
  struct ibv_wc wc = await_completion(loop->cq);
  NEED(wc.wr_id == wr_id && wc.status == IBV_WC_SUCCESS);
}

static void connect_to_itself_by_devx(struct ibv_qp* qp) {
  const struct ibv_ah_attr path = own_path(qp->context);
  for (enum opcode opcode = RST2INIT_QP; opcode <= RTR2RTS_QP; opcode++) {
    uint8_t in[272] = {0};
    uint8_t out[16];
    set_field(in, IN_OPCODE, opcode);
    set_field(in, OBJECT_NUMBER, qp->qp_num);
    set_field(in, QPC_REMOTE_QPN, qp->qp_num);
    set_field(in, QPC_MTU, IBV_MTU_1024);
    set_field(in, QPC_REMOTE_WRITE, 1);
    set_field(in, PATH_PORT, 1);
    memcpy(in + PATH_RGID_BYTE, &path.grh.dgid, sizeof path.grh.dgid);
    NEED(!mlx5dv_devx_qp_modify(qp, in, sizeof in, out, sizeof out));
  }
}

/* The ibv_qp_ex is fetched once, so only the state changes can tell the tracer that a slot was overwritten. */
static void state_changes(char** args) {
  struct loop loop = mlx5_loop();
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(loop.qp);
  write_batch(&loop, qp, 1);
  connect_to_itself(loop.qp);
  write_batch(&loop, qp, 2);
  NEED(!ibv_modify_qp(loop.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
  write_batch(&loop, qp, 3);
  connect_to_itself_by_devx(loop.qp);
  write_batch(&loop, qp, 4);
}

/* libmlx5 refuses a port that does not exist without setting errno. */
static void bad_port(char** args) {
  struct loop loop = mlx5_loop();
  errno = EDOM;
  NEED(!ibv_create_ah(loop.pd, &(struct ibv_ah_attr){.port_num = 9}));
  printf("ibv_create_ah: %s\n", errno_name(errno));
}

/* As UCX does, takes a QP's queues for itself. */
static void own_queues(char** args) {
  struct loop loop = mlx5_loop();
  struct mlx5dv_qp queues = {0};
  connect_to_itself(loop.qp);
  NEED(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {loop.qp, &queues}}, MLX5DV_OBJ_QP));
  printf("stride %u\n", queues.sq.stride);
}

/* As NCCL and UCX ask whether dma-buf is supported. The simulated card's answer is EOPNOTSUPP, and a real one's EBADF.
 */
static void dmabuf_probe(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  NEED(!ibv_reg_dmabuf_mr(loop.pd, 0, 0, 0, (int)number(args[0]), 0));
}

/* Registers a page of the host's, one that is only reserved as a GPU's is, and two descriptors that are no dma-buf. */
static void kinds_of_memory(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  char* reserved = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  NEED((ibv_reg_mr)(loop.pd, reserved + 64, 1000, IBV_ACCESS_LOCAL_WRITE));
  NEED(!ibv_reg_dmabuf_mr(loop.pd, 0, 4096, 0, STDOUT_FILENO, 0) && !ibv_reg_dmabuf_mr(loop.pd, 0, 4096, 0, 999, 0));
}

/* With fork protection on, libibverbs then fails to undo its madvise, and tries again page by page. */
static void deregister_unmapped(char** args) {
  const size_t length = (size_t)1000 * getpagesize();
  struct loop loop = loop_on(ibv_open_device(first_device()));
  void* pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_mr* mr = (ibv_reg_mr)(loop.pd, pages, length, IBV_ACCESS_LOCAL_WRITE);
  NEED(mr && !munmap(pages, length) && !ibv_dereg_mr(mr));
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(dmabuf_probe),  SCENARIO(deregister_unmapped),
                                          SCENARIO(state_changes), SCENARIO(bad_port),
                                          SCENARIO(own_queues),    SCENARIO(kinds_of_memory)};
  return RUN_SCENARIO(table, argc, argv);
}
