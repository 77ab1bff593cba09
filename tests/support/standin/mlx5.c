/* The stand-in libmlx5: the direct verbs that make objects, or that hand their queues to the program. */
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "private.h"

/* Command opcodes of the device, in the first two bytes of a DEVX request. */
enum { CMD_RST2INIT_QP = 0x502, CMD_INIT2RTR_QP = 0x503, CMD_RTR2RTS_QP = 0x504, CMD_2RST_QP = 0x50a };

struct mlx5dv_devx_obj {
  struct ibv_context* context;
};

struct ibv_context* mlx5dv_open_device(struct ibv_device* device, struct mlx5dv_context_attr* attr) {
  return standin_open_device(device);
}

struct ibv_cq_ex* mlx5dv_create_cq(struct ibv_context* context, struct ibv_cq_init_attr_ex* cq_attr,
                                   struct mlx5dv_cq_init_attr* mlx5_cq_attr) {
  return standin_create_cq(context, cq_attr);
}

struct ibv_qp* mlx5dv_create_qp(struct ibv_context* context, struct ibv_qp_init_attr_ex* qp_attr,
                                struct mlx5dv_qp_init_attr* mlx5_qp_attr) {
  return standin_create_qp(context, qp_attr);
}

int mlx5dv_init_obj(struct mlx5dv_obj* obj, uint64_t obj_type) {
  if (obj_type & MLX5DV_OBJ_QP) *obj->qp.out = (struct mlx5dv_qp){.sq.stride = 64};
  if (obj_type & MLX5DV_OBJ_CQ) *obj->cq.out = (struct mlx5dv_cq){.cqe_cnt = obj->cq.in->cqe, .cqe_size = 64};
  return 0;
}

struct mlx5dv_devx_obj* mlx5dv_devx_obj_create(struct ibv_context* context, const void* in, size_t inlen, void* out,
                                               size_t outlen) {
  struct mlx5dv_devx_obj* obj = malloc(sizeof *obj);
  obj->context = context;
  memset(out, 0, outlen);
  return obj;
}

int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj* obj) {
  free(obj);
  return 0;
}

/* Only the state is taken from the request. */
int mlx5dv_devx_qp_modify(struct ibv_qp* qp, const void* in, size_t inlen, void* out, size_t outlen) {
  const uint8_t* request = in;
  struct ibv_qp_attr attr = {0};
  memset(out, 0, outlen);
  switch (request[0] << 8 | request[1]) {
    case CMD_RST2INIT_QP: attr.qp_state = IBV_QPS_INIT; break;
    case CMD_INIT2RTR_QP: attr.qp_state = IBV_QPS_RTR; break;
    case CMD_RTR2RTS_QP: attr.qp_state = IBV_QPS_RTS; break;
    case CMD_2RST_QP: attr.qp_state = IBV_QPS_RESET; break;
    default: return EINVAL;
  }
  return standin_modify_qp(qp, &attr, IBV_QP_STATE);
}
