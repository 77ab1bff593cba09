/* How the stand-in libefa reaches the device. As in rdma-core, it passes no public symbol or table slot. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_cq_ex* standin_create_cq(struct ibv_context* context, struct ibv_cq_init_attr_ex* attr);
struct ibv_qp* standin_create_qp(struct ibv_context* context, struct ibv_qp_init_attr_ex* attr);

static inline struct ibv_qp_init_attr_ex extended_qp_attr(struct ibv_pd* pd, const struct ibv_qp_init_attr* attr) {
  struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
  memcpy(&extended, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
  return extended;
}
