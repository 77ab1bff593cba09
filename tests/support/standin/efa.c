/* The stand-in libefa. Its driver QPs (SRD) behave as UD without the GRH. */
#include <infiniband/efadv.h>

#include "private.h"

struct ibv_qp* efadv_create_driver_qp(struct ibv_pd* ibvpd, struct ibv_qp_init_attr* attr, uint32_t driver_qp_type) {
  struct ibv_qp_init_attr_ex extended = extended_qp_attr(ibvpd, attr);
  return standin_create_qp(ibvpd->context, &extended);
}

struct ibv_qp* efadv_create_qp_ex(struct ibv_context* ibvctx, struct ibv_qp_init_attr_ex* attr_ex,
                                  struct efadv_qp_init_attr* efa_attr, uint32_t inlen) {
  return standin_create_qp(ibvctx, attr_ex);
}

struct ibv_cq_ex* efadv_create_cq(struct ibv_context* ibvctx, struct ibv_cq_init_attr_ex* attr_ex,
                                  struct efadv_cq_init_attr* efa_attr, uint32_t inlen) {
  return standin_create_cq(ibvctx, attr_ex);
}
