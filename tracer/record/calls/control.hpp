// Records any call that has a row of fields: all but the Verbs.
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
  Object* subject = nullptr;
  ObjectId subject_id = 0;
  void* subject_address = nullptr;
};

/// What a call that has returned did to the program's objects.
struct Outcome {
  ObjectId object = 0;
  void* subject_address = nullptr;
  Milestone milestone = Milestone::None;
  const format::QueueSlot* totals = nullptr;  // Of a queue that it destroyed or reset.
  // The call succeeded, but what it brought is a failure: an event, or an empty list of devices.
  bool is_bad_news = false;
  int32_t news = 0;
  const api::Constants* news_names = nullptr;
};

// These three leave errno as it was.

void begin_call(CallFrame& frame);
/// With the result in its word.
void end_call(CallFrame& frame);
/// For a function of libc that an RDMA library called, and that has just failed.
void record_failed_syscall(CallFrame& frame);

/// Records the thread's open calls, all but the outermost `keep`, as left without returning.
void abandon_calls(Thread& thread, size_t keep);

/// The result as its C type has it, since a register's upper half may be junk.
inline int64_t result_of(const api::Call& call, uint64_t word) {
  if (call.result.convention == format::Convention::Void) return 0;
  const bool is_int = call.result.kind == format::Kind::Int && api::id_of(call) != api::CallId::sys_mmap;
  return is_int ? static_cast<int32_t>(word) : static_cast<int64_t>(word);
}

}  // namespace rdmatrace::record
