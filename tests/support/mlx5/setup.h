// The set-up that verbs_cases and devx_cases share.
#pragma once

#include <infiniband/mlx5dv.h>

enum {
  ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC
};

// Opens the first device, with DEVX allowed.
struct ibv_context* open_card(void);

// Takes an RC QP from RESET to RTS, with short timeouts, towards a QP on the same port.
void connect_qp(struct ibv_qp* qp, uint32_t peer_qp_num);
