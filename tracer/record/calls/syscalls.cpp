#include "tracer/record/calls/syscalls.hpp"

#include "tracer/record/calls/call_record.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/evidence/gatherer.hpp"
#include "tracer/record/runtime/private_stack.hpp"

namespace rdmatrace::record {
namespace {

using api::CallId;
using format::CallRecord;

/// Equal for two failures that say the same. The arguments of madvise do not count: when libibverbs cannot undo it for
/// a range, it tries each page, which may be tens of thousands of calls.
uint64_t digest_of(const CallRecord& record) {
  const size_t size = record.call == static_cast<uint16_t>(CallId::sys_madvise) ? 0 : record.args_size;
  const std::string_view arguments(reinterpret_cast<const char*>(&record + 1), size);
  return (std::hash<std::string_view>{}(arguments) ^ uint64_t{record.call} << 32 ^ record.errno_after << 1) | 1;
}

/// Counts the record in the scratch if it repeats the one before, and returns whether it does.
bool count_repeat(Thread& thread) {
  const CallRecord& record = scratch_record(thread);
  RepeatedSyscall& repeated = thread.repeated_syscall;
  const uint64_t digest = digest_of(record);
  // Repeats are written when the open call ends, and a post has no such moment.
  if (digest != repeated.digest || thread.open_count == 0 || record.size > repeated.record.size() / 2) {
    end_repeated_syscall(thread);
    repeated.digest = thread.open_count != 0 ? digest : 0;
    return false;
  }
  if (repeated.repeats++ == 0) std::memcpy(repeated.record.data(), &record, record.size);
  return true;
}

void add_device_node(Thread& thread, const CallFrame& frame, int error) {
  const CallId id = api::id_of(*frame.call);
  const auto* path = reinterpret_cast<const char*>(frame.words[0]);
  if ((id != CallId::sys_open && id != CallId::sys_open64) || error == EFAULT) return;
  if (!std::string_view(path).starts_with("/dev/") || !may_make_system_calls()) return;
  on_private_stack([&] {
    Gatherer gatherer;
    gatherer.add_node(path);
    add_evidence(thread, thread.scratch, gatherer.evidence());
  });
}

}  // namespace

void record_failed_syscall(const CallFrame& frame) {
  const KeepErrno keep;
  // Only beneath a call: rsockets and the libraries' constructors make many system calls of their own.
  const Thread* idle = idle_thread();
  if (idle == nullptr || (idle->open_count == 0 && idle->open_post == nullptr)) return;
  const OpenCall* caller = idle->open_count != 0 ? &idle->open_calls[idle->open_count - 1] : nullptr;
  // From a read, EAGAIN means that no event is waiting. From a command, it is a real failure: a cgroup's quota.
  if (keep.value() == EAGAIN && (caller == nullptr || api::id_of(*frame.call) == CallId::sys_read)) return;

  const AllowSystemCalls allow(caller != nullptr && !caller->call->has(format::kFrequent));
  Thread& thread = *enter_recorder();
  CallRecord& record = scratch_record(thread);
  record = head_of(thread, frame, caller != nullptr ? caller->head.depth + 1 : 1);
  record.flags = format::kReturned | format::kFailed;
  record.start_ticks = record.end_ticks = ticks();
  record.result = frame.call->result.convention == format::Convention::Null ? 0 : -1;
  record.errno_before = record.errno_after = keep.value();
  add_fields(thread, thread.scratch, frame, Encoder::Pass::Inputs);
  if (!count_repeat(thread)) {
    add_device_node(thread, frame, keep.value());
    // The first failure is the cause, and what follows is a retry or a clean-up. ENOSPC is the expected answer to a
    // probe that libibverbs makes at every open.
    const bool is_first = caller != nullptr && thread.innermost_failure.start_ticks < caller->head.start_ticks;
    if (is_first && keep.value() != ENOSPC) thread.innermost_failure = record;
    append_nested(thread, record);
  }
  leave_recorder(&thread);
}

void end_repeated_syscall(Thread& thread) {
  RepeatedSyscall& repeated = thread.repeated_syscall;
  repeated.digest = 0;
  const uint64_t repeats = std::exchange(repeated.repeats, 0);
  if (repeats == 0) return;
  auto& record = *reinterpret_cast<CallRecord*>(repeated.record.data());
  record.end_ticks = ticks();
  api::Evidence evidence;
  evidence.times = repeats;
  if (repeats > 1) add_evidence(thread, repeated.record, evidence);
  append_nested(thread, record);
}

}  // namespace rdmatrace::record
