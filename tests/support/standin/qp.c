/* Queue pairs: their numbers, their lives and their states. */
#include <stdlib.h>

#include "provider.h"

enum { FIRST_QP_NUM = 0x11, RANK_SHIFT = 12 };

static struct qp* queue_pairs[MAX_QP];
static uint32_t creations;

static uint32_t slot_of(uint32_t qp_num) { return qp_num - (settings.rank << RANK_SHIFT) - FIRST_QP_NUM; }

bool is_remote(const struct ibv_ah_attr* path, uint32_t qp_num) {
  return path->grh.dgid.global.interface_id != own_gid(0).global.interface_id || qp_num >> RANK_SHIFT != settings.rank;
}

struct qp* find_qp(const struct ibv_ah_attr* path, uint32_t qp_num) {
  return is_remote(path, qp_num) || slot_of(qp_num) >= MAX_QP ? NULL : queue_pairs[slot_of(qp_num)];
}

struct qp* qp_awaiting_remote(void) {
  for (uint32_t slot = 0; slot < MAX_QP && slot < creations; slot++) {
    struct qp* qp = queue_pairs[slot];
    if (qp && qp->base.state >= IBV_QPS_RTR && qp->receives.executed < qp->receives.posted &&
        is_remote(&qp->attr.ah_attr, qp->attr.dest_qp_num))
      return qp;
  }
  return NULL;
}

static bool take_number(struct qp* qp) {
  for (int tries = 0; tries < MAX_QP; tries++) {
    uint32_t slot = creations++ % MAX_QP;
    if (queue_pairs[slot]) continue;
    queue_pairs[slot] = qp;
    qp->base.qp_num = (settings.rank << RANK_SHIFT) + FIRST_QP_NUM + slot;
    return true;
  }
  return false;
}

static struct queue new_queue(uint32_t size) {
  return (struct queue){.requests = calloc(size + 1, sizeof(struct request)), .size = size};
}

static void free_qp(struct qp* qp) {
  free(qp->sends.requests);
  free(qp->receives.requests);
  free(qp);
}

struct ibv_qp* standin_create_qp(struct ibv_context* context, struct ibv_qp_init_attr_ex* attr) {
  const struct ibv_qp_cap* cap = &attr->cap;
  if (planted_failure("ibv_create_qp")) return NULL;
  if (!attr->send_cq || !attr->recv_cq || cap->max_send_wr > MAX_QP_WR || cap->max_recv_wr > MAX_QP_WR ||
      cap->max_send_sge > MAX_SGE || cap->max_recv_sge > MAX_SGE || cap->max_inline_data > MAX_INLINE)
    return fail_with(EINVAL);

  struct qp* qp = calloc(1, sizeof *qp);
  qp->base = (struct ibv_qp){.context = context,
                             .qp_context = attr->qp_context,
                             .pd = attr->pd,
                             .send_cq = attr->send_cq,
                             .recv_cq = attr->recv_cq,
                             .qp_type = attr->qp_type};
  qp->attr.cap = *cap;
  qp->signal_all = attr->sq_sig_all;
  qp->sends = new_queue(cap->max_send_wr);
  qp->receives = new_queue(cap->max_recv_wr);
  if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) install_wr_slots(qp);

  lock();
  bool numbered = take_number(qp);
  if (numbered) {
    ((struct pd*)attr->pd)->users++;
    ((struct cq*)attr->send_cq)->users++;
    ((struct cq*)attr->recv_cq)->users++;
  }
  unlock();
  if (numbered) return &qp->base;
  free_qp(qp);
  return fail_with(ENOMEM);
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* qp_init_attr) {
  struct ibv_qp_init_attr_ex attr = extended_qp_attr(pd, qp_init_attr);
  return standin_create_qp(pd->context, &attr);
}

struct ibv_qp_ex* ibv_qp_to_qp_ex(struct ibv_qp* base) {
  struct qp* qp = (struct qp*)base;
  return qp->is_extended ? &qp->extended : NULL;
}

int ibv_destroy_qp(struct ibv_qp* base) {
  struct qp* qp = (struct qp*)base;
  lock();
  queue_pairs[slot_of(base->qp_num)] = NULL;
  ((struct pd*)base->pd)->users--;
  detach_from_cq(base->send_cq, qp);
  detach_from_cq(base->recv_cq, qp);
  unlock();
  free_qp(qp);
  return 0;
}

static bool may_move(enum ibv_qp_state from, enum ibv_qp_state to) {
  return to == IBV_QPS_RESET || to == IBV_QPS_ERR || to == from || (from < IBV_QPS_RTS && to == from + 1);
}

static void take_attributes(struct ibv_qp_attr* own, const struct ibv_qp_attr* attr, int mask) {
  if (mask & IBV_QP_STATE) own->qp_state = attr->qp_state;
  if (mask & IBV_QP_ACCESS_FLAGS) own->qp_access_flags = attr->qp_access_flags;
  if (mask & IBV_QP_PORT) own->port_num = attr->port_num;
  if (mask & IBV_QP_QKEY) own->qkey = attr->qkey;
  if (mask & IBV_QP_AV) own->ah_attr = attr->ah_attr;
  if (mask & IBV_QP_PATH_MTU) own->path_mtu = attr->path_mtu;
  if (mask & IBV_QP_RNR_RETRY) own->rnr_retry = attr->rnr_retry;
  if (mask & IBV_QP_DEST_QPN) own->dest_qp_num = attr->dest_qp_num;
}

static int modify_qp(struct ibv_qp* base, struct ibv_qp_attr* attr, int attr_mask) {
  struct qp* qp = (struct qp*)base;
  if ((attr_mask & IBV_QP_STATE) && !may_move(qp->attr.qp_state, attr->qp_state)) return EINVAL;
  if ((attr_mask & IBV_QP_AV) && !attr->ah_attr.is_global) return EINVAL;
  lock();
  take_attributes(&qp->attr, attr, attr_mask);
  base->state = qp->attr.qp_state;
  if (base->state == IBV_QPS_RESET) {
    qp->sends_freed = qp->sends.executed = qp->sends.posted;
    qp->receives.executed = qp->receives.posted;
  }
  run_queues(qp);
  unlock();
  return 0;
}

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask) {
  return planted_failure(__func__) ? errno : modify_qp(qp, attr, attr_mask);
}

int ibv_query_qp(struct ibv_qp* base, struct ibv_qp_attr* attr, int attr_mask, struct ibv_qp_init_attr* init_attr) {
  const struct qp* qp = (struct qp*)base;
  lock();
  *attr = qp->attr;
  unlock();
  *init_attr = (struct ibv_qp_init_attr){.qp_context = base->qp_context,
                                         .send_cq = base->send_cq,
                                         .recv_cq = base->recv_cq,
                                         .cap = attr->cap,
                                         .qp_type = base->qp_type,
                                         .sq_sig_all = qp->signal_all};
  return 0;
}
