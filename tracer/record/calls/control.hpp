// Records a call by the fields of its row in calls.def. This serves all calls but posts, polls and ibv_wr_*.
#pragma once

#include "tracer/record/state/objects.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {

/// Lives on the stack of the hook, around the real call. It has nothing to destroy.
struct CallFrame {
  const api::Call* call;
  api::Words words;
  uint64_t site;
  uint8_t marks = 0;  // kInjected and kDelayed.

  // Set by begin_call.
  bool is_recorded = false;
  size_t index = 0;                   // In Thread::open_calls.
  const api::Call* caller = nullptr;  // The call that it is nested in.
  Object* subject = nullptr;          // The object that it acts on.
  ObjectId subject_id = 0;
  void* subject_address = nullptr;
};

/// What a call that has returned did to the program's objects.
struct Outcome {
  ObjectId object = 0;
  void* subject_address = nullptr;
  bool is_new = false;  // The call made `object` itself, and not through a nested call.
  Milestone milestone = Milestone::None;
  const format::QueueSlot* totals = nullptr;  // Of a queue that it destroyed or reset.
  // The call succeeded, but it returned an event that reports a failure, or an empty list of devices.
  bool reports_failure = false;
  int32_t event = 0;
  const api::Constants* event_names = nullptr;
};

// These two leave errno as it was.

void begin_call(CallFrame& frame);
/// The call's result must be in frame.words.
void end_call(CallFrame& frame);

/// Counts a call of ibv_qp_to_qp_ex without recording it, if the QP was converted before. Some programs convert it for
/// every post, and the answer is always the same.
bool count_repeated_conversion(const void* qp);

/// No traced function takes more than seven arguments, and none a float or a struct, so seven machine words stand for
/// any of their signatures. Words that the caller did not pass are junk that is forwarded and never looked at.
using AnyFunction = uint64_t (*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

inline uint64_t forward(void* real, const api::Words& w) {
  return reinterpret_cast<AnyFunction>(real)(w[0], w[1], w[2], w[3], w[4], w[5], w[6]);
}

/// The result as its C type has it, since a register's upper half may be junk.
inline int64_t result_of(const api::Call& call, uint64_t word) {
  if (call.result.convention == format::Convention::Void) return 0;
  const bool is_int = call.result.kind == format::Kind::Int && api::id_of(call) != api::CallId::sys_mmap;
  return is_int ? static_cast<int32_t>(word) : static_cast<int64_t>(word);
}

}  // namespace rdmatrace::record
