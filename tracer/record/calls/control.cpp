#include "tracer/record/calls/control.hpp"

#include <bit>

#include "tracer/record/calls/tracking.hpp"
#include "tracer/record/evidence/encoder.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/evidence/failures.hpp"
#include "tracer/record/evidence/gatherer.hpp"
#include "tracer/record/evidence/modules.hpp"
#include "tracer/record/evidence/ports.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/private_stack.hpp"

namespace rdmatrace::record {
namespace {

using api::CallId;
using format::CallRecord;

/// A stack costs some microseconds, which a program that registers memory per message must not pay each time.
constinit RateLimit creation_stacks{2000, kSecondNs / 100};
constinit RateLimit device_lists{2, 60 * kSecondNs};

CallRecord& scratch_record(Thread& thread) { return *reinterpret_cast<CallRecord*>(thread.scratch.data()); }

format::CallCount& count_of(const api::Call& call) {
  return trace_file()->counts()[static_cast<size_t>(api::id_of(call))];
}

CallRecord head_of(const Thread& thread, const CallFrame& frame, unsigned depth) {
  CallRecord head{};
  head.type = format::kCallRecord;
  head.call = static_cast<uint16_t>(api::id_of(*frame.call));
  head.depth = depth;
  head.tid = thread.tid;
  head.object = frame.subject_id;
  head.site = frame.site;
  return head;
}

/// Adds a pass over the call's fields to the record that starts `buffer`.
void add_fields(Thread& thread, std::span<std::byte> buffer, const CallFrame& frame, Encoder::Pass pass) {
  auto& record = *reinterpret_cast<CallRecord*>(buffer.data());
  Encoder encoder(thread, buffer.subspan(sizeof record + record.args_size), frame.words, pass);
  encoder.encode(frame.call->fields, frame.words.data());
  record.args_size += encoder.size();
  if (encoder.truncated()) record.flags |= format::kTruncated;
  seal(record);
}

/// Moves the innermost open call to the scratch. It stays in the slot too, until close_in_slot().
const OpenCall& pop_call(Thread& thread) {
  const OpenCall& open = thread.open_calls[--thread.open_count];
  scratch_record(thread) = open.head;
  std::memcpy(&scratch_record(thread) + 1, thread.slot->open_calls.data() + open.offset + sizeof open.head,
              open.head.args_size);
  seal(scratch_record(thread));
  return open;
}

void close_in_slot(Thread& thread, const OpenCall& open) { store_release(thread.slot->open_size, open.offset); }

void note_nested(Thread& thread, uint64_t serial) {
  for (OpenCall& open : std::span(thread.open_calls).first(thread.open_count)) {
    if (open.first_serial == 0) open.first_serial = serial;
  }
}

void append_to_control(Thread& thread, Milestone milestone) {
  const Locked session(thread);
  if (session) note_nested(thread, session->pool.append_control(scratch_record(thread), milestone));
}

void append_to_traffic(Thread& thread) {
  const CallRecord& record = scratch_record(thread);
  const bool fits = thread.chunk != nullptr && thread.cursor + record.size < thread.limit;
  if (!fits && !thread.prepare(record.size, record.start_ticks, record.site)) return;
  std::memcpy(thread.cursor, &record, record.size);
  thread.last_ticks = record.end_ticks;
  thread.commit(thread.cursor + record.size);
}

/// The stack grows down, so a call whose frame is not above this one cannot be its caller.
void drop_stale_calls(Thread& thread, const CallFrame& frame) {
  size_t keep = thread.open_count;
  while (keep != 0 && thread.open_calls[keep - 1].stack_address <= &frame) --keep;
  abandon_calls(thread, keep);
}

unsigned depth_of(const Thread& thread, const CallFrame& frame) {
  if (thread.open_count == 0) return 0;
  const OpenCall& caller = thread.open_calls[thread.open_count - 1];
  // From the program itself, while a call waits: a signal handler, or the call was left by longjmp.
  if (caller.call->has(format::kBlocks) && !is_in_rdma_library(frame.site)) return 0;
  return caller.head.depth + 1;
}

/// Of the arguments, each cut to its width, since the rest of a register is junk.
uint64_t digest_of(const CallFrame& frame) {
  uint64_t digest = 0;
  for (const api::Field& field : frame.call->fields) {
    if ((field.flags & format::kDetail) != 0) continue;
    const unsigned unused_bits = field.hops != 0 ? 0 : 64 - 8 * field.size;
    digest = std::rotl(digest * 0x9e3779b97f4a7c15, 29) + (frame.words[field.offset / sizeof(uint64_t)] << unused_bits);
  }
  return digest;
}

/// Another preload may pass a call on through a pointer that leads to us again.
bool is_reentry_through_other_preload(const Thread& thread, const CallFrame& frame) {
  const OpenCall* caller = thread.open_count != 0 ? &thread.open_calls[thread.open_count - 1] : nullptr;
  if (caller == nullptr || caller->call != frame.call || frame.call->has(format::kBlocks)) return false;
  return caller->arguments_digest == digest_of(frame);
}

void open_call(Thread& thread, CallFrame& frame, int errno_before) {
  const size_t offset = thread.open_count == 0 ? 0
                                               : thread.open_calls[thread.open_count - 1].offset +
                                                     thread.open_calls[thread.open_count - 1].head.size;
  const auto room = std::span(thread.slot->open_calls).subspan(offset);
  if (thread.open_count == thread.open_calls.size() || room.size() < sizeof(CallRecord)) return;
  if (!frame.call->has(format::kFrequent)) record_new_modules(thread);
  before_call(thread, frame);
  auto& record = *reinterpret_cast<CallRecord*>(room.data());
  record = head_of(thread, frame, depth_of(thread, frame));
  record.errno_before = errno_before;
  add_fields(thread, room, frame, Encoder::Pass::Inputs);
  record.start_ticks = ticks();
  store_release(thread.slot->open_size, offset + record.size);
  frame.is_recorded = true;
  frame.index = thread.open_count;
  if (record.depth != 0) frame.caller = thread.open_calls[thread.open_count - 1].call;
  thread.open_calls[thread.open_count++] = {&frame, frame.call, digest_of(frame),
                                            0,      record,     static_cast<uint16_t>(offset)};
}

/// The evidence that a call that succeeded may have.
void add_success_evidence(Thread& thread, const CallFrame& frame, const Outcome& outcome) {
  const bool wants_stack = frame.call->has(format::kCreates) && scratch_record(thread).depth == 0 &&
                           environment().settings.stacks && creation_stacks.allow();
  const bool wants_devices = api::id_of(*frame.call) == CallId::ibv_get_device_list && device_lists.allow();
  if (!wants_stack && !wants_devices && outcome.totals == nullptr) return;
  on_private_stack([&] {
    Gatherer gatherer;
    if (wants_stack) gatherer.add_stack();
    if (wants_devices) gatherer.add_kernel_devices();
    if (outcome.totals != nullptr) gatherer.add_totals(*outcome.totals);
    add_evidence(thread, thread.scratch, gatherer.evidence());
  });
}

void close_call(Thread& thread, CallFrame& frame, int errno_after) {
  const uint64_t now = ticks();
  abandon_calls(thread, frame.index + 1);
  const api::Call& call = *frame.call;
  const int64_t result = result_of(call, frame.words[api::kResultWord]);
  const bool failed = format::has_failed(call.result.convention, result);
  const uint64_t start = thread.open_calls[frame.index].head.start_ticks;
  const Outcome outcome =
      failed ? Outcome{frame.subject_id, frame.subject_address} : after_success(thread, frame, start);

  const OpenCall& open = pop_call(thread);
  CallRecord& record = scratch_record(thread);
  record.flags |= format::kReturned | (failed ? format::kFailed : 0) | frame.marks;
  record.object = outcome.object;
  record.end_ticks = now;
  record.result = call.result.kind == format::Kind::Handle && !failed ? outcome.object : result;
  record.errno_after = errno_after;
  add_fields(thread, thread.scratch, frame, failed ? Encoder::Pass::OutputsOfFailure : Encoder::Pass::Outputs);
  if (failed) add_shared(count_of(call).failed, 1);
  if (now > start) add_shared(count_of(call).ticks, now - start);

  // Asking an empty non-blocking channel is a poll, not a failure to look into.
  const bool found_nothing = failed && errno_after == EAGAIN && call.has(format::kTakesEvent);
  if ((failed && !found_nothing) || outcome.is_bad_news) {
    append_failed_call(thread, frame, outcome, open.first_serial);
    if (thread.innermost_failure.start_ticks < start) thread.innermost_failure = record;
  } else if (found_nothing || call.has(format::kFrequent)) {
    append_to_traffic(thread);
  } else {
    add_success_evidence(thread, frame, outcome);
    append_to_control(thread, outcome.milestone);
  }
  close_in_slot(thread, open);

  if (failed) return;
  if (call.has(format::kDestroys) && frame.subject != nullptr) remove_object(thread, *frame.subject, frame.subject_id);
  if (call.result.object == ObjectKind::Context) {
    record_new_modules(thread);
    record_device(thread, static_cast<ibv_context*>(outcome.subject_address), outcome.object);
  }
}

}  // namespace

void begin_call(CallFrame& frame) {
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  drop_stale_calls(*thread, frame);
  if (!is_reentry_through_other_preload(*thread, frame)) {
    add_shared(count_of(*frame.call).calls, 1);
    if (!has_given_up()) open_call(*thread, frame, keep.value());
  }
  leave_recorder(thread);
}

void end_call(CallFrame& frame) {
  if (!frame.is_recorded) return;
  const KeepErrno keep;
  Thread* thread = enter_recorder();
  if (thread == nullptr) return;
  // A coroutine may have moved to another thread, or a handler on another stack may have taken it for stale.
  if (frame.index < thread->open_count && thread->open_calls[frame.index].stack_address == &frame)
    close_call(*thread, frame, keep.value());
  leave_recorder(thread);
}

void abandon_calls(Thread& thread, size_t keep) {
  while (thread.open_count > keep) {
    const OpenCall& open = pop_call(thread);
    scratch_record(thread).flags |= format::kAbandoned;
    scratch_record(thread).end_ticks = ticks();
    append_to_control(thread, Milestone::None);
    close_in_slot(thread, open);
  }
}

void record_failed_syscall(CallFrame& frame) {
  const KeepErrno keep;
  // Only beneath a call: rsockets and the libraries' constructors make many of their own.
  const Thread* idle = idle_self;
  if (idle == nullptr || (idle->open_count == 0 && idle->open_post == nullptr) || keep.value() == EAGAIN) return;
  Thread& thread = *enter_recorder();
  CallRecord& record = scratch_record(thread);
  record = head_of(thread, frame, thread.open_count != 0 ? thread.open_calls[thread.open_count - 1].head.depth + 1 : 1);
  record.flags = format::kReturned | format::kFailed;
  record.start_ticks = record.end_ticks = ticks();
  record.result = frame.call->result.convention == format::Convention::Null ? 0 : -1;
  record.errno_before = record.errno_after = keep.value();
  add_fields(thread, thread.scratch, frame, Encoder::Pass::Inputs);
  const CallId id = api::id_of(*frame.call);
  const auto* path = reinterpret_cast<const char*>(frame.words[0]);
  if ((id == CallId::sys_open || id == CallId::sys_open64) && keep.value() != EFAULT &&
      std::string_view(path).starts_with("/dev/")) {
    on_private_stack([&] {
      Gatherer gatherer;
      gatherer.add_node(path);
      add_evidence(thread, thread.scratch, gatherer.evidence());
    });
  }
  // The first is the cause: what follows is a retry or a clean-up. ENOSPC answers a probe at every open.
  const bool is_first = thread.open_count != 0 && thread.innermost_failure.start_ticks <
                                                      thread.open_calls[thread.open_count - 1].head.start_ticks;
  if (is_first && keep.value() != ENOSPC) thread.innermost_failure = record;
  append_to_control(thread, Milestone::None);
  leave_recorder(&thread);
}

}  // namespace rdmatrace::record
