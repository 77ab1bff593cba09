/* The tracepoints of the LTTng peer. LTTng's macros read this file several times. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER verbs
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_events.h"

#if !defined(LTTNG_EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_EVENTS_H

#include <infiniband/verbs.h>
#include <lttng/tracepoint.h>

#define FIELD(bits, name, value) lttng_ust_field_integer(uint##bits##_t, name, value)

// clang-format off
LTTNG_UST_TRACEPOINT_EVENT(verbs, send,
  LTTNG_UST_TP_ARGS(const struct ibv_qp*, qp, const struct ibv_send_wr*, wr, int, result),
  LTTNG_UST_TP_FIELDS(
    FIELD(64, wr_id, wr->wr_id) FIELD(64, addr, wr->sg_list->addr) FIELD(64, remote_addr, wr->wr.rdma.remote_addr)
    FIELD(32, qp_num, qp->qp_num) FIELD(32, length, wr->sg_list->length) FIELD(32, lkey, wr->sg_list->lkey)
    FIELD(32, rkey, wr->wr.rdma.rkey) FIELD(8, opcode, wr->opcode) FIELD(8, send_flags, wr->send_flags)
    FIELD(16, result, result)))

LTTNG_UST_TRACEPOINT_EVENT(verbs, receive,
  LTTNG_UST_TP_ARGS(const struct ibv_qp*, qp, const struct ibv_recv_wr*, wr, int, result),
  LTTNG_UST_TP_FIELDS(
    FIELD(64, wr_id, wr->wr_id) FIELD(64, addr, wr->sg_list->addr) FIELD(32, qp_num, qp->qp_num)
    FIELD(32, length, wr->sg_list->length) FIELD(32, lkey, wr->sg_list->lkey) FIELD(16, result, result)))

LTTNG_UST_TRACEPOINT_EVENT(verbs, completion,
  LTTNG_UST_TP_ARGS(const struct ibv_cq*, cq, const struct ibv_wc*, wc),
  LTTNG_UST_TP_FIELDS(
    FIELD(64, wr_id, wc->wr_id) FIELD(32, cq, cq->handle) FIELD(32, qp_num, wc->qp_num) FIELD(32, src_qp, wc->src_qp)
    FIELD(32, byte_len, wc->byte_len) FIELD(32, vendor_err, wc->vendor_err) FIELD(8, status, wc->status)
    FIELD(8, opcode, wc->opcode)))
// clang-format on

#endif

#include <lttng/tracepoint-event.h>
