/* Carries out posted requests, at once and within the process. The device's lock is held throughout. */
#include "provider.h"

enum { RETRY_FOR_EVER = 7, GRH_SIZE = sizeof(struct ibv_grh) };

/* Not a completion status: the request stays at the head of its queue until the peer posts a receive. */
enum { STALLED = -1 };

static long sends_finished;
static long remote_messages;

static uint32_t length_of(const struct request* request) {
  uint32_t length = 0;
  for (int i = 0; i < request->wr.num_sge; i++) length += request->sges[i].length;
  return length;
}

static bool buffers_are_registered(const struct qp* qp, const struct request* request, unsigned access) {
  if (request->wr.send_flags & IBV_SEND_INLINE) return true;
  for (const struct ibv_sge* sge = request->sges; sge < request->sges + request->wr.num_sge; sge++)
    if (!region_covers(qp->base.pd, sge->lkey, sge->addr, sge->length, access)) return false;
  return true;
}

/* Copies all of `from` into `to`, starting `skip` bytes in. It fits. */
static void copy(const struct request* to, uint32_t skip, const struct request* from) {
  const struct ibv_sge* target = to->sges;
  for (const struct ibv_sge* source = from->sges; source < from->sges + from->wr.num_sge; source++) {
    for (uint32_t done = 0; done < source->length;) {
      for (; skip >= target->length; target++) skip -= target->length;
      uint32_t step = source->length - done < target->length - skip ? source->length - done : target->length - skip;
      memmove((char*)target->addr + skip, (char*)source->addr + done, step);
      done += step;
      skip += step;
    }
  }
}

static bool has_receive(const struct qp* qp) { return qp->receives.executed < qp->receives.posted; }

static void finish_receive(struct qp* qp, struct ibv_wc wc) {
  wc.wr_id = request_at(&qp->receives, qp->receives.executed++)->wr.wr_id;
  wc.qp_num = qp->base.qp_num;
  add_completion(qp->base.recv_cq, (struct completion){.wc = wc});
  if (wc.status != IBV_WC_SUCCESS) qp->attr.qp_state = IBV_QPS_ERR;
}

static void flush_receives(struct qp* qp) {
  while (qp->attr.qp_state == IBV_QPS_ERR && has_receive(qp))
    finish_receive(qp, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR});
}

/* Completes the oldest receive of `to` with a send or a write with immediate. Returns the sender's status. */
static int deliver(const struct qp* from, const struct request* message, struct qp* to) {
  const struct request* receive = request_at(&to->receives, to->receives.executed);
  uint32_t header = to->base.qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
  struct ibv_wc wc = {.opcode = IBV_WC_RECV, .byte_len = header + length_of(message)};
  if (to->base.qp_type != IBV_QPT_RC) wc.src_qp = from->base.qp_num;
  if (header) wc.wc_flags |= IBV_WC_GRH;
  if (message->wr.opcode != IBV_WR_SEND) {
    wc.wc_flags |= IBV_WC_WITH_IMM;
    wc.imm_data = message->wr.imm_data;
  }

  if (message->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
    wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  else if (wc.byte_len > length_of(receive))
    wc.status = IBV_WC_LOC_LEN_ERR;
  else if (!buffers_are_registered(to, receive, IBV_ACCESS_LOCAL_WRITE))
    wc.status = IBV_WC_LOC_PROT_ERR;
  else
    copy(receive, header, message);
  finish_receive(to, wc);
  flush_receives(to);
  if (wc.status == IBV_WC_SUCCESS) return IBV_WC_SUCCESS;
  return wc.status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

static int access_remote_memory(const struct request* request, const struct qp* peer) {
  bool is_read = request->wr.opcode == IBV_WR_RDMA_READ;
  unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  struct request remote = {.wr.num_sge = 1};
  remote.sges[0] = (struct ibv_sge){request->wr.wr.rdma.remote_addr, length_of(request), request->wr.wr.rdma.rkey};
  if (!(peer->attr.qp_access_flags & access) ||
      !region_covers(peer->base.pd, remote.sges[0].lkey, remote.sges[0].addr, remote.sges[0].length, access))
    return IBV_WC_REM_ACCESS_ERR;
  copy(is_read ? request : &remote, 0, is_read ? &remote : request);
  return IBV_WC_SUCCESS;
}

static bool is_send(const struct request* request) {
  return request->wr.opcode == IBV_WR_SEND || request->wr.opcode == IBV_WR_SEND_WITH_IMM;
}

static bool can_receive(const struct qp* qp) {
  return qp && (qp->attr.qp_state == IBV_QPS_RTR || qp->attr.qp_state == IBV_QPS_RTS);
}

static int send_datagram(const struct qp* qp, const struct request* request) {
  if (!is_send(request)) return IBV_WC_LOC_QP_OP_ERR;
  struct qp* peer = find_qp(&((struct ah*)request->wr.wr.ud.ah)->attr, request->wr.wr.ud.remote_qpn);
  if (can_receive(peer) && has_receive(peer) && peer->attr.qkey == request->wr.wr.ud.remote_qkey)
    deliver(qp, request, peer);
  return IBV_WC_SUCCESS;
}

static bool is_srd(const struct qp* qp) {
  return settings.provider == PROVIDER_EFA && qp->base.qp_type == IBV_QPT_DRIVER;
}

static int send_reliable_datagram(const struct qp* qp, const struct request* request) {
  if (!is_send(request)) return IBV_WC_LOC_QP_OP_ERR;
  struct qp* peer = find_qp(&((struct ah*)request->wr.wr.ud.ah)->attr, request->wr.wr.ud.remote_qpn);
  if (!can_receive(peer)) return IBV_WC_REM_INV_RD_REQ_ERR;
  return has_receive(peer) ? deliver(qp, request, peer) : IBV_WC_RNR_RETRY_EXC_ERR;
}

/* The device's own status, which libefa passes on as vendor_err. */
static uint32_t efa_status(enum ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_QP_OP_ERR: return 3;
    case IBV_WC_LOC_PROT_ERR: return 5;
    case IBV_WC_REM_INV_RD_REQ_ERR: return 9;
    case IBV_WC_RNR_RETRY_EXC_ERR: return 10;
    case IBV_WC_REM_INV_REQ_ERR: return 11;
    case IBV_WC_RESP_TIMEOUT_ERR: return 13;
    default: return 0;
  }
}

/* The newest completion overtakes the one before it, if that has not been polled. */
static void overtake(struct ibv_cq* base) {
  struct cq* cq = (struct cq*)base;
  if (cq->added - cq->polled < 2) return;
  struct ibv_wc* newest = &cq->entries[(cq->added - 1) % base->cqe].wc;
  struct ibv_wc* before = &cq->entries[(cq->added - 2) % base->cqe].wc;
  const struct ibv_wc overtaken = *before;
  *before = *newest;
  *newest = overtaken;
}

/* Another process cannot be reached. It is taken to run the same program, so each message out brings one like it in. */
static int pretend_to_send(const struct qp* qp, const struct request* request) {
  struct qp* receiver = is_send(request) ? qp_awaiting_remote() : NULL;
  if (receiver && remote_messages++ < settings.peer_messages) deliver(qp, request, receiver);
  return IBV_WC_SUCCESS;
}

static int send_connected(const struct qp* qp, const struct request* request) {
  if (is_remote(&qp->attr.ah_attr, qp->attr.dest_qp_num)) return pretend_to_send(qp, request);
  struct qp* peer = find_qp(&qp->attr.ah_attr, qp->attr.dest_qp_num);
  if (!can_receive(peer)) return IBV_WC_RETRY_EXC_ERR;
  switch (request->wr.opcode) {
    case IBV_WR_RDMA_READ:
    case IBV_WR_RDMA_WRITE: return access_remote_memory(request, peer);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM: break;
    default: return IBV_WC_LOC_QP_OP_ERR;
  }
  if (!has_receive(peer)) return qp->attr.rnr_retry == RETRY_FOR_EVER ? STALLED : IBV_WC_RNR_RETRY_EXC_ERR;
  int status = is_send(request) ? IBV_WC_SUCCESS : access_remote_memory(request, peer);
  return status == IBV_WC_SUCCESS ? deliver(qp, request, peer) : status;
}

static int execute(const struct qp* qp, const struct request* request) {
  if (qp->attr.qp_state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
  if (settings.planted_status && sends_finished + 1 == settings.planted_send) return settings.planted_status;
  if (!buffers_are_registered(qp, request, request->wr.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0))
    return IBV_WC_LOC_PROT_ERR;
  if (is_srd(qp)) return send_reliable_datagram(qp, request);
  return qp->base.qp_type == IBV_QPT_RC ? send_connected(qp, request) : send_datagram(qp, request);
}

static enum ibv_wc_opcode completion_opcode(const struct request* request) {
  if (is_send(request)) return IBV_WC_SEND;
  return request->wr.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
}

static void finish_send(struct qp* qp, const struct request* request, enum ibv_wc_status status) {
  struct completion completion = {.wc = {.wr_id = request->wr.wr_id, .status = status, .qp_num = qp->base.qp_num},
                                  .sender = qp,
                                  .sends = ++qp->sends.executed};
  if (status == IBV_WC_SUCCESS) {
    completion.wc.opcode = completion_opcode(request);
    completion.wc.byte_len = length_of(request);
  } else if (is_srd(qp)) {
    completion.wc.vendor_err = efa_status(status);
  } else {
    qp->attr.qp_state = IBV_QPS_ERR;
  }
  if (settings.delay_count)
    completion.ready_ns = now_ns() + 1000 * settings.delays_us[sends_finished % settings.delay_count];
  sends_finished++;
  if (status != IBV_WC_SUCCESS || qp->signal_all || (request->wr.send_flags & IBV_SEND_SIGNALED))
    add_completion(qp->base.send_cq, completion);
  if (is_srd(qp)) overtake(qp->base.send_cq);
}

void run_queues(struct qp* qp) {
  while (qp->sends.executed < qp->sends.posted) {
    const struct request* request = request_at(&qp->sends, qp->sends.executed);
    int status = execute(qp, request);
    if (status == STALLED) break;
    finish_send(qp, request, status);
  }
  flush_receives(qp);
}
