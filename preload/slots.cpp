#include "preload/slots.hpp"

#include "preload/inject/inject.hpp"
#include "preload/verb_hook.hpp"
#include "tracer/api/newer.hpp"
#include "tracer/record/calls/fast_builders.hpp"
#include "tracer/record/calls/fast_polls.hpp"
#include "tracer/record/calls/fast_posts.hpp"
#include "tracer/record/runtime/environment.hpp"

namespace rdmatrace::preload {
namespace {

using api::CallId;
using api::Catch;
using format::ObjectKind;
using format::Verb;

bool traces_traffic() { return !record::environment().settings.control_only; }

/// Patches the slots from `first_offset` on that rows place in this kind of table.
void patch_rows(Catch table_kind, void* table, size_t first_offset = 0) {
  for (const api::Call& call : api::kCalls) {
    if (call.hook.how != table_kind || call.hook.offset < first_offset) continue;
    if (call.has(format::kFrequent) && !traces_traffic()) continue;
    void*& slot = *reinterpret_cast<void**>(static_cast<char*>(table) + call.hook.offset);
    if (slot != nullptr) record::store_release(slot, hook_for({&call, slot}));
  }
}

void patch_context(ibv_context* context) {
  patch_rows(Catch::ContextSlot, context);
  // verbs_context grows at its start, so an older library's lacks the first slots.
  if (verbs_context* extended = verbs_get_ctx(context)) {
    patch_rows(Catch::ExtendedSlot, extended, sizeof *extended - std::min(extended->sz, sizeof *extended));
  }
  if (!traces_traffic()) return;
  patch_fallible<Verb::PostSend, record::fast_post_send, inject::post_send>(context->ops.post_send);
  patch_fallible<Verb::PostRecv, record::fast_post_recv, inject::post_recv>(context->ops.post_recv);
  patch_fallible<Verb::PostSrqRecv, record::fast_post_srq_recv, inject::post_srq_recv>(context->ops.post_srq_recv);
  patch_fallible<Verb::PollCq, record::fast_poll_cq, inject::poll_cq>(context->ops.poll_cq);
}

template <bool HasPlainFields>
void patch_polls(ibv_cq_ex* cq) {
  patch_fallible<Verb::StartPoll, record::fast_start_poll<HasPlainFields>, inject::start_poll>(cq->start_poll);
  patch_fallible<Verb::NextPoll, record::fast_next_poll<HasPlainFields>, inject::next_poll>(cq->next_poll);
}

void patch_cq(ibv_cq_ex* cq) {
  const record::Queue* object = record::find_queue(cq);
  object != nullptr&& record::has_plain_fields(*cq, object->wc_fields) ? patch_polls<true>(cq) : patch_polls<false>(cq);
  patch<Verb::EndPoll, record::end_poll, record::try_end_poll>(cq->end_poll);
}

template <class Function>
Function*& slot_at(ibv_qp_ex* qp, size_t offset) {
  return *reinterpret_cast<Function**>(reinterpret_cast<char*>(qp) + offset);
}

/// `object` is null if the recorder does not know the QP yet.
void patch_qp(ibv_qp_ex* qp, record::Queue* object) {
  if (object != nullptr) record::store_relaxed(object->is_extended, true);
  const uint64_t send_ops = object != nullptr ? object->send_ops : 0;
  patch<Verb::WrStart, record::fast_wr_start, record::try_wr_start>(qp->wr_start);
  patch<Verb::WrAbort, record::wr_abort>(qp->wr_abort);
  patch_fallible<Verb::WrComplete, record::fast_wr_complete, inject::wr_complete, record::try_wr_complete>(
      qp->wr_complete);
  patch<Verb::WrAtomicCmpSwp, record::wr_atomic_cmp_swp>(qp->wr_atomic_cmp_swp);
  patch<Verb::WrAtomicFetchAdd, record::wr_atomic_fetch_add>(qp->wr_atomic_fetch_add);
  patch<Verb::WrBindMw, record::wr_bind_mw>(qp->wr_bind_mw);
  patch<Verb::WrLocalInv, record::wr_local_inv>(qp->wr_local_inv);
  patch<Verb::WrRdmaRead, record::wr_rdma_read, record::try_wr_rdma_read>(qp->wr_rdma_read);
  patch<Verb::WrRdmaWrite, record::wr_rdma_write, record::try_wr_rdma_write>(qp->wr_rdma_write);
  patch<Verb::WrRdmaWriteImm, record::wr_rdma_write_imm, record::try_wr_rdma_write_imm>(qp->wr_rdma_write_imm);
  patch<Verb::WrSend, record::wr_send, record::try_wr_send>(qp->wr_send);
  patch<Verb::WrSendImm, record::wr_send_imm, record::try_wr_send_imm>(qp->wr_send_imm);
  patch<Verb::WrSendInv, record::wr_send_inv>(qp->wr_send_inv);
  patch<Verb::WrSendTso, record::wr_send_tso>(qp->wr_send_tso);
  patch<Verb::WrSetUdAddr, record::wr_set_ud_addr>(qp->wr_set_ud_addr);
  patch<Verb::WrSetXrcSrqn, record::wr_set_xrc_srqn>(qp->wr_set_xrc_srqn);
  patch<Verb::WrSetInlineData, record::wr_set_inline_data, record::try_wr_set_inline_data>(qp->wr_set_inline_data);
  patch<Verb::WrSetInlineDataList, record::wr_set_inline_data_list>(qp->wr_set_inline_data_list);
  patch<Verb::WrSetSge, record::wr_set_sge, record::try_wr_set_sge>(qp->wr_set_sge);
  patch<Verb::WrSetSgeList, record::wr_set_sge_list>(qp->wr_set_sge_list);
  // An older library's struct ends before these. One that granted the operation has its slot.
  if ((send_ops & api::newer::IBV_QP_EX_WITH_ATOMIC_WRITE) != 0) {
    patch<Verb::WrAtomicWrite, record::wr_atomic_write>(
        slot_at<void(ibv_qp_ex*, uint32_t, uint64_t, const void*)>(qp, api::newer::kWrAtomicWriteOffset));
  }
  if ((send_ops & api::newer::IBV_QP_EX_WITH_FLUSH) != 0) {
    patch<Verb::WrFlush, record::wr_flush>(
        slot_at<void(ibv_qp_ex*, uint32_t, uint64_t, size_t, uint8_t, uint8_t)>(qp, api::newer::kWrFlushOffset));
  }
}

}  // namespace

void patch_slots_after(const record::CallFrame& frame) {
  const record::KeepErrno keep;
  const bool is_extended = frame.call->has(format::kExtended) && frame.words[api::kResultWord] != 0;
  const ObjectKind made = frame.call->result.object;
  void* result = reinterpret_cast<void*>(frame.words[api::kResultWord]);
  if (made == ObjectKind::Context) patch_context(static_cast<ibv_context*>(result));
  if (made == ObjectKind::Dm) patch_rows(Catch::DmSlot, result);
  if (!traces_traffic()) return;
  if (made == ObjectKind::Cq && is_extended) patch_cq(static_cast<ibv_cq_ex*>(result));
  if (made == ObjectKind::Wq)
    patch_fallible<Verb::PostWqRecv, record::post_wq_recv, inject::post_wq_recv>(
        static_cast<ibv_wq*>(result)->post_recv);
  const bool converts_qp = is_extended && api::id_of(*frame.call) == CallId::ibv_qp_to_qp_ex;
  if (!converts_qp && !frame.call->has(format::kSetsQpState)) return;
  auto* qp = reinterpret_cast<ibv_qp_ex*>(frame.words[0]);
  record::Queue* queue = frame.is_recorded ? record::as_queue(frame.subject) : record::find_queue(qp);
  // mlx5 rewrites wr_complete when the state changes.
  if (converts_qp || (queue != nullptr && record::load_relaxed(queue->is_extended))) patch_qp(qp, queue);
}

}  // namespace rdmatrace::preload
