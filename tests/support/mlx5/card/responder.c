// The responder's end of a request: receive queues, and access to its memory.
#include <sys/param.h>

#include "data_path.h"
#include "events.h"
#include "host.h"
#include "qp_state.h"

enum { MAX_MESSAGE_IN_CQE = 32, ATOMIC_SIZE = 8 };

// On RoCE, a CQE's sl field tells what kind of packet came. UCX drops a datagram whose kind it does not expect.
enum { ROCE_V2_IPV6_PACKET = 0x9, ROCE_V2_IPV4_PACKET = 0xa };

struct receive_wqe {
  uint32_t count;
  struct mlx5_wqe_data_seg segments[MAX_WQE_SIZE / sizeof(struct mlx5_wqe_data_seg)];
};

// Consumes the next receive WQE, and puts its index in `cqe`. Returns false if none is posted.
static bool take_receive(struct object* qp, struct receive_wqe* wqe, struct mlx5_cqe64* cqe) {
  struct object* srq = qp->uses[USE_SRQ] ? used_object(qp, USE_SRQ) : NULL;
  struct ring* ring = srq ? &srq->srq.ring : &qp->qp.rq;
  if (ring->count == 0) return false;
  const uint16_t posted = read_doorbell(srq ? srq : qp, MLX5_RCV_DBR) - ring->done;
  if (posted == 0) return false;

  const uint32_t index = srq ? srq->srq.head : ring->done;
  uint64_t address = entry_address(ring, index);
  size_t size = MIN(ring->stride, MAX_WQE_SIZE);
  cqe->wqe_counter = htobe16(index);
  ++ring->done;
  if (srq) {
    struct mlx5_wqe_srq_next_seg link = {0};
    dma_read(qp->pid, address, &link, sizeof link);
    srq->srq.head = be16toh(link.next_wqe_index);
    address += sizeof link;
    size -= sizeof link;
    if (posted <= srq->srq.limit) {
      srq->srq.limit = 0;
      raise_async_event(srq, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
  }
  wqe->count = dma_read(qp->pid, address, wqe->segments, size) ? size / sizeof wqe->segments[0] : 0;
  return true;
}

bool flush_receive(struct object* qp) {
  struct receive_wqe wqe;
  struct mlx5_cqe64 cqe = {0};
  if (qp->qp.attr.qp_state != IBV_QPS_ERR || qp->uses[USE_SRQ] || !take_receive(qp, &wqe, &cqe)) return false;
  complete(qp, USE_RECV_CQ, &cqe, FLUSHED, false);
  return true;
}

static struct mlx5_cqe64 receive_cqe(const struct object* requester, const struct request* request) {
  const bool has_immediate = request->opcode != MLX5_OPCODE_SEND;
  const uint32_t send_opcode = has_immediate ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
  const uint32_t has_grh = request->grh_kind != GRH_NONE;
  const uint32_t packet_kind = request->grh_kind == GRH_IPV4 ? ROCE_V2_IPV4_PACKET : ROCE_V2_IPV6_PACKET;
  const uint32_t sl = is_roce && has_grh ? packet_kind : 0;
  return (struct mlx5_cqe64){.slid = htobe16(is_roce ? 0 : PORT_LID),
                             .flags_rqpn = htobe32(has_grh << 28 | sl << 24 | id_of(requester)),
                             .imm_inval_pkey = has_immediate ? request->control->imm : 0,
                             .byte_cnt = htobe32(request->data.length),
                             .op_own = (request->remote ? MLX5_CQE_RESP_WR_IMM : send_opcode) << 4};
}

// Puts a message where the receive WQE says, or into the CQE if it is small.
static enum outcome scatter(const struct object* qp, const struct receive_wqe* wqe, const struct buffers* message,
                            struct mlx5_cqe64* cqe) {
  uint64_t room = 0;
  uint32_t needed = 0;
  while (room < message->length) {
    if (needed == wqe->count || be32toh(wqe->segments[needed].lkey) == MLX5_INVALID_LKEY) return LOCAL_LENGTH_ERROR;
    room += be32toh(wqe->segments[needed++].byte_count);
  }
  struct buffers target = {0};
  if (qp->qp.scatters_to_cqe && message->length > 0 && message->length <= MAX_MESSAGE_IN_CQE) {
    // The message overwrites slid, sl and the source QP. The library copies it out, so no lkey is checked.
    add_own_buffer(&target, cqe, MAX_MESSAGE_IN_CQE);
    cqe->op_own |= MLX5_INLINE_SCATTER_32;
  } else {
    for (uint32_t i = 0; i < needed; ++i)
      if (!add_segment(&target, qp, &wqe->segments[i], IBV_ACCESS_LOCAL_WRITE)) return LOCAL_PROTECTION_ERROR;
  }
  copy_buffers(&target, message);
  return SUCCEEDED;
}

// Receives a send, or the immediate data of a write.
static enum outcome receive(struct object* peer, const struct object* requester, const struct request* request) {
  struct receive_wqe wqe;
  struct mlx5_cqe64 cqe = receive_cqe(requester, request);
  if (!take_receive(peer, &wqe, &cqe)) return RECEIVER_NOT_READY;
  const enum outcome outcome = request->remote ? SUCCEEDED : scatter(peer, &wqe, &request->data, &cqe);
  complete(peer, USE_RECV_CQ, &cqe, outcome, request->control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED);
  if (outcome == SUCCEEDED) return SUCCEEDED;
  enter_error_state(peer);
  return outcome == LOCAL_LENGTH_ERROR ? REMOTE_INVALID_REQUEST : REMOTE_OPERATION_ERROR;
}

// A one-sided request consumes no WQE, so the responder learns of its failure by an event.
static enum outcome refuse(struct object* peer, enum outcome outcome) {
  raise_async_event(peer, outcome == REMOTE_ACCESS_ERROR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  enter_error_state(peer);
  return outcome;
}

// The card's lock makes this atomic among requests, which is all that IBV_ATOMIC_HCA promises.
static void apply_atomic(const struct buffer* target, const struct request* request) {
  uint64_t old_value = 0;
  dma_read(target->pid, target->address, &old_value, ATOMIC_SIZE);
  const bool is_add = request->opcode == MLX5_OPCODE_ATOMIC_FA;
  const uint64_t new_value = be64toh(request->atomic->swap_add) + (is_add ? old_value : 0);
  if (is_add || old_value == be64toh(request->atomic->compare))
    dma_write(target->pid, target->address, &new_value, ATOMIC_SIZE);
  struct buffers answer = {0};
  add_own_buffer(&answer, &old_value, ATOMIC_SIZE);
  copy_buffers(&request->data, &answer);
}

static uint32_t access_needed(const struct request* request) {
  if (request->atomic) return IBV_ACCESS_REMOTE_ATOMIC;
  return request->opcode == MLX5_OPCODE_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

enum outcome respond(struct object* peer, const struct object* requester, const struct request* request) {
  if (!request->remote) return receive(peer, requester, request);

  const uint32_t access = access_needed(request);
  const uint64_t iova = be64toh(request->remote->raddr);
  const uint64_t length = request->atomic ? ATOMIC_SIZE : request->data.length;
  if (!(peer->qp.attr.qp_access_flags & access) || (request->atomic && iova % ATOMIC_SIZE != 0))
    return refuse(peer, REMOTE_INVALID_REQUEST);
  struct buffers memory = {0};
  if (length > 0 && !add_keyed_buffer(&memory, peer, be32toh(request->remote->rkey), iova, length, access))
    return refuse(peer, REMOTE_ACCESS_ERROR);

  if (request->atomic)
    apply_atomic(&memory.at[0], request);
  else if (access == IBV_ACCESS_REMOTE_READ)
    copy_buffers(&request->data, &memory);
  else
    copy_buffers(&memory, &request->data);
  return request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM ? receive(peer, requester, request) : SUCCEEDED;
}
