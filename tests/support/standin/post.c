/* ibv_post_send and ibv_post_recv: checks a request and puts it on its queue. */
#include "provider.h"

static void keep_inline_data(struct request* request) {
  uint32_t length = 0;
  for (int i = 0; i < request->wr.num_sge; i++) {
    memcpy(request->inline_data + length, (void*)request->sges[i].addr, request->sges[i].length);
    length += request->sges[i].length;
  }
  request->sges[0] = (struct ibv_sge){.addr = (uintptr_t)request->inline_data, .length = length};
  request->wr.num_sge = 1;
}

/* Writes `wr` into the send queue, `offset` places past the last posted request. */
int stage_send(struct qp* qp, uint32_t offset, const struct ibv_send_wr* wr) {
  if (qp->attr.qp_state < IBV_QPS_RTS || (uint32_t)wr->num_sge > qp->attr.cap.max_send_sge) return EINVAL;
  if (qp->sends.posted + offset - qp->sends_freed >= qp->sends.size) return ENOMEM;
  struct request* request = request_at(&qp->sends, qp->sends.posted + offset);
  request->wr = *wr;
  uint64_t length = 0;
  for (int i = 0; i < wr->num_sge; i++) {
    request->sges[i] = wr->sg_list[i];
    length += wr->sg_list[i].length;
  }
  if (!(wr->send_flags & IBV_SEND_INLINE)) return 0;
  if (length > qp->attr.cap.max_inline_data) return EINVAL;
  keep_inline_data(request);
  return 0;
}

static int add_receive(struct qp* qp, const struct ibv_recv_wr* wr) {
  if (qp->attr.qp_state == IBV_QPS_RESET || (uint32_t)wr->num_sge > qp->attr.cap.max_recv_sge) return EINVAL;
  if (qp->receives.posted - qp->receives.executed >= qp->receives.size) return ENOMEM;
  struct request* request = request_at(&qp->receives, qp->receives.posted++);
  request->wr = (struct ibv_send_wr){.wr_id = wr->wr_id, .num_sge = wr->num_sge};
  for (int i = 0; i < wr->num_sge; i++) request->sges[i] = wr->sg_list[i];
  return 0;
}

int post_send(struct ibv_qp* base, struct ibv_send_wr* wr, struct ibv_send_wr** bad_wr) {
  struct qp* qp = (struct qp*)base;
  int error = 0;
  bool posted_any = false;
  lock();
  for (; wr; wr = wr->next) {
    error = stage_send(qp, 0, wr);
    if (error) break;
    qp->sends.posted++;
    posted_any = true;
  }
  run_queues(qp);
  unlock();
  if (error) *bad_wr = wr;
  /* siw's errors are negative, and once it rings the doorbell that result replaces them. */
  if (settings.provider == PROVIDER_SIW) return posted_any ? 0 : -error;
  return error;
}

int post_recv(struct ibv_qp* base, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad_wr) {
  struct qp* qp = (struct qp*)base;
  int error = 0;
  lock();
  for (; wr; wr = wr->next) {
    error = add_receive(qp, wr);
    if (error) break;
  }
  run_queues(qp);
  struct qp* peer = find_qp(&qp->attr.ah_attr, qp->attr.dest_qp_num);
  if (peer) run_queues(peer);
  unlock();
  if (error) *bad_wr = wr;
  return settings.provider == PROVIDER_SIW ? -error : error;
}
