// Makes calls fail or wait. All of this stands where the real function would, so the recorder sees what the program
// sees.
#pragma once

#include "tracer/record/calls/control.hpp"
#include "tracer/record/calls/verbs.hpp"

namespace rdmatrace::preload::inject {

/// For a call that has begun: makes it through `real` unless a rule fails it, and returns its result.
uint64_t control_call(record::CallFrame& frame, void* real);

// Each is bound in place of the provider's function only if a rule names its verb.

int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr, record::Via via);
int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, record::Via via);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, record::Via via);
int post_wq_recv(ibv_wq* wq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, record::Via via);
int wr_complete(ibv_qp_ex* qp, record::Via via);
int poll_cq(ibv_cq* cq, int num_entries, ibv_wc* wc, record::Via via);
int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr, record::Via via);
int next_poll(ibv_cq_ex* cq, record::Via via);

}  // namespace rdmatrace::preload::inject
