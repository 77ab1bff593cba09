/* The stand-in libefa. Its driver QPs (SRD) behave as UD without the GRH, unless STANDIN_PROVIDER is efa. */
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

/* Hands a CQ's memory to the program. The attributes are newer than Debian 12's headers, and are left as they are. */
struct efadv_cq_attr;
int efadv_query_cq(struct ibv_cq* ibvcq, struct efadv_cq_attr* attr, uint32_t inlen) { return 0; }
