#include "tracer/record/lifecycle/confinement.hpp"

#include "tracer/record/evidence/modules.hpp"
#include "tracer/record/lifecycle/seccomp_filter.hpp"
#include "tracer/record/lifecycle/signal_actions.hpp"
#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/arena.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/session.hpp"
#include "tracer/record/state/thread.hpp"
#include "tracer/record/state/upcalls.hpp"
#include "tracer/record/storage/room.hpp"

namespace rdmatrace::record {
namespace {

bool has_rdma_library() {
  bool found = false;
  each_module([&](const LoadedModule& module) { return !(found = module.is_rdma_library()); });
  return found;
}

void stop_making_system_calls() {
  const AllowSystemCalls allow;
  // A child of vfork must not silence its parent.
  if (!may_make_system_calls() || !claim_process(leave_parent) || is_in_parents_state()) return;
  // This is the last chance to make a trace, so a program that may still use RDMA gets one now.
  if (Thread* thread = trace_file() != nullptr || has_rdma_library() ? enter_recorder() : nullptr) {
    record_new_modules(*thread);
    leave_recorder(thread);
  }
  TraceFile* file = trace_file();
  if (file != nullptr) {
    file->reserve_rest();
    file->set_flag(format::kSandboxed);
    arena::map_ahead(spare_address_space());
  }
  forbid_system_calls();
  if (file != nullptr && environment().settings.signals) watch_signals();
}

}  // namespace

void before_losing_files() {
  const KeepErrno keep;
  const AllowSystemCalls allow;
  if (TraceFile* file = own_trace_file()) file->reserve_rest();
}

void before_seccomp_filter(const sock_fprog* filter) {
  const KeepErrno keep;
  // libseccomp asks the kernel for its features with a null filter.
  if (are_system_calls_forbidden() || !is_readable(filter, sizeof *filter) || filter->len == 0) return;
  const std::span<const sock_filter> steps(filter->filter, filter->len);
  if (is_readable(steps.data(), steps.size_bytes()) && !allows_our_system_calls(steps)) stop_making_system_calls();
}

void before_losing_clock() {
  const KeepErrno keep;
  stop_making_system_calls();
  if (own_trace_file() == nullptr) return;
  give_up("a thread may no longer read the processor's counter");
  // The thread never leaves the recorder, so its calls are only forwarded.
  claim_thread();
}

}  // namespace rdmatrace::record
