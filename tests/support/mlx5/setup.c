#include "setup.h"

#include "check.h"

struct ibv_context* open_card(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  CHECK(devices && devices[0]);
  struct mlx5dv_context_attr attr = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
  struct ibv_context* context = mlx5dv_open_device(devices[0], &attr);
  CHECK(context);
  ibv_free_device_list(devices);
  return context;
}

void connect_qp(struct ibv_qp* qp, uint32_t peer_qp_num) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .port_num = 1,
                             .qp_access_flags = ALL_ACCESS,
                             .dest_qp_num = peer_qp_num,
                             .path_mtu = IBV_MTU_1024,
                             .max_dest_rd_atomic = 1,
                             .max_rd_atomic = 1,
                             .min_rnr_timer = 12,
                             .timeout = 12,
                             .retry_cnt = 3,
                             .rnr_retry = 3,
                             .ah_attr = {.dlid = 1, .port_num = 1, .is_global = 1, .grh.hop_limit = 1}};
  CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
  CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  attr.qp_state = IBV_QPS_RTR;
  CHECK(!ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attr.qp_state = IBV_QPS_RTS;
  CHECK(!ibv_modify_qp(
      qp, &attr,
      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}
