#include "preload/inject/inject.hpp"

#include "preload/inject/schedule.hpp"

namespace rdmatrace::preload::inject {
namespace {

using api::CallId;
using format::Convention;
using record::Via;

/// -1 is also IBV_REREG_MR_ERR_INPUT, which leaves the region as it was.
int64_t failing_result(Convention convention, int error) {
  switch (convention) {
    case Convention::Null: return 0;
    case Convention::Errno: return error;
    case Convention::Negative: return -error;
    default: return -1;
  }
}

/// What the real function writes even when it fails.
void set_outputs(CallId id, const api::Words& words) {
  const bool is_list = api::call(id).has(format::kListsDevices);
  if (is_list && words[0] != 0) *reinterpret_cast<int*>(words[0]) = 0;
  if (id == CallId::ibv_post_srq_ops && words[2] != 0) *reinterpret_cast<uint64_t*>(words[2]) = words[1];
}

/// A program that uses librdmacm calls many verbs only through it. Other nested calls are a library's own business,
/// and whether we even see them depends on how it was linked.
bool is_subject_to_rules(const record::CallFrame& frame) {
  return frame.caller == nullptr ||
         (frame.caller->call_class == format::CallClass::Cm && frame.call->call_class != format::CallClass::Cm);
}

/// `make` is the provider's call, and fail(error) what stands for it. A call that is not recorded is left alone,
/// since its result could not be marked.
template <class Make, class Fail>
int verb(CallId id, const api::Words& arguments, const Make& make, const Fail& fail) {
  record::Thread* thread = record::idle_thread();
  if (thread == nullptr) return make();
  const Fault fault = count_call(id, arguments);
  if (fault.delays() && thread->open_post != nullptr) thread->open_post->flags |= format::kDelayed;
  delay(fault.delay_enter_ns);
  const int result = fault.error != 0 ? fail(fault.error) : make();
  delay(fault.delay_exit_ns);
  if (fault.error != 0) thread->injecting = true;
  return result;
}

/// Providers leave errno alone here, which is what trips up a program that prints it.
template <class Queue, class Wr>
int post(CallId id, Queue* queue, Wr* wr, Wr** bad_wr, Via via) {
  return verb(
      id, {reinterpret_cast<uintptr_t>(queue), reinterpret_cast<uintptr_t>(wr)},
      [&] { return via.call<int>(queue, wr, bad_wr); },
      [&](int error) {
        if (bad_wr != nullptr) *bad_wr = wr;
        return error;
      });
}

/// A completion that really failed keeps its own status.
bool change_status(CallId poll, ibv_wc_status& status) {
  record::Thread* thread = record::idle_thread();
  const uint32_t wanted = thread != nullptr ? count_completion(poll) : 0;
  if (wanted == 0 || status != IBV_WC_SUCCESS) return false;
  status = static_cast<ibv_wc_status>(wanted);
  thread->injecting = true;
  return true;
}

template <class Make>
int extended_poll(CallId id, ibv_cq_ex* cq, const Make& make) {
  const int result = verb(id, {}, make, [](int error) { return error; });
  if (result == 0) change_status(id, cq->status);
  return result;
}

}  // namespace

uint64_t control_call(record::CallFrame& frame, void* real) {
  const CallId id = api::id_of(*frame.call);
  const Fault fault = is_subject_to_rules(frame) ? count_call(id, frame.words) : Fault{};
  frame.marks = (fault.error != 0 ? format::kInjected : 0) | (fault.delays() ? format::kDelayed : 0);
  delay(fault.delay_enter_ns);
  if (fault.error != 0) {
    set_outputs(id, frame.words);
    errno = fault.error;
  }
  const uint64_t result = fault.error != 0 ? failing_result(frame.call->result.convention, fault.error)
                                           : record::forward(real, frame.words);
  delay(fault.delay_exit_ns);
  return result;
}

int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr, Via via) {
  return post(CallId::ibv_post_send, qp, wr, bad_wr, via);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return post(CallId::ibv_post_recv, qp, wr, bad_wr, via);
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return post(CallId::ibv_post_srq_recv, srq, wr, bad_wr, via);
}

int post_wq_recv(ibv_wq* wq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Via via) {
  return post(CallId::ibv_post_wq_recv, wq, wr, bad_wr, via);
}

int wr_complete(ibv_qp_ex* qp, Via via) {
  return verb(
      CallId::ibv_wr_complete, {}, [&] { return via.call<int>(qp); },
      [&](int error) {
        // This drops the batch and the provider's lock. From inside the recorder, it is forwarded unrecorded.
        record::Thread* thread = record::enter_recorder();
        qp->wr_abort(qp);
        if (thread != nullptr) record::leave_recorder(thread);
        return error;
      });
}

int poll_cq(ibv_cq* cq, int num_entries, ibv_wc* wc, Via via) {
  const int result = verb(
      CallId::ibv_poll_cq, {}, [&] { return via.call<int>(cq, num_entries, wc); },
      [](int error) { return -(errno = error); });
  if (result <= 0 || result > num_entries) return result;
  for (ibv_wc& completion : std::span(wc, result))
    record::injection_mark(completion) = change_status(CallId::ibv_poll_cq, completion.status) ? 1 : 0;
  return result;
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr, Via via) {
  return extended_poll(CallId::ibv_start_poll, cq, [&] { return via.call<int>(cq, attr); });
}

int next_poll(ibv_cq_ex* cq, Via via) {
  return extended_poll(CallId::ibv_next_poll, cq, [&] { return via.call<int>(cq); });
}

}  // namespace rdmatrace::preload::inject
