#include "tracer/record/lifecycle/startup.hpp"

#include <pthread.h>
#include <unistd.h>

#include "tracer/record/evidence/process.hpp"
#include "tracer/record/lifecycle/ending.hpp"
#include "tracer/record/lifecycle/signal_actions.hpp"
#include "tracer/record/loader/backtrace.hpp"
#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/arena.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/fork_gate.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/state/objects.hpp"
#include "tracer/record/state/thread.hpp"
#include "tracer/record/state/upcalls.hpp"
#include "tracer/record/storage/room.hpp"

namespace rdmatrace::record {
namespace {

// A forked child inherits the handlers, and has the same settings.
constinit std::atomic<bool> is_watching = false;
constinit std::atomic<bool> has_complained = false;

[[gnu::tls_model("initial-exec")]] constinit thread_local uint32_t forking_generation = 0;

void before_fork() {
  close_fork_gate();
  forking_generation = process_generation();
}

void after_fork_in_child() {
  const KeepErrno keep;
  // Kernels before 4.14, and some emulators, do not wipe the page.
  if (process_generation() == forking_generation) {
    wiped_on_fork.epoch.store(0, std::memory_order_relaxed);
    wiped_on_fork.generation.store(0, std::memory_order_relaxed);
  }
  claim_process(leave_parent);
  open_fork_gate();
}

/// Another library's constructor may call a verb before ours has run.
void watch_process() {
  note_initial_modules();
  if (is_watching.exchange(true, std::memory_order_relaxed)) return;
  pthread_atfork(before_fork, open_fork_gate, after_fork_in_child);
  watch_exit();
  if (environment().settings.reserve) watch_thread_exits();
}

void warn_about_settings() {
  std::string complaints;
  for (const std::string& complaint : environment().complaints)
    complaints += (complaints.empty() ? "" : "; ") + complaint;
  if (!complaints.empty() && !has_complained.exchange(true, std::memory_order_relaxed)) warn(complaints);
}

void prepare_for_threads() {
  start_object_tables();
  if (!environment().settings.reserve) return;
  arena::map_ahead(spare_address_space());
  restrict_system_calls();
}

}  // namespace

bool ensure_started(Thread& first) {
  if (trace_file() != nullptr || has_given_up()) return !has_given_up();
  const AllowSystemCalls allow;
  if (!may_make_system_calls()) give_up("a seccomp filter forbids making a trace");
  // The pool is most of what any trace costs.
  if (!has_given_up() && spare_address_space() < arena::kEmergencyBytes)
    give_up("the program may need the address space that its limit (ulimit -v) leaves");
  if (!has_given_up() && !arena::map_emergency_pool()) give_up("there is no memory left");
  if (has_given_up()) return false;
  on_private_stack([&] {
    watch_process();
    warn_about_settings();
    const Environment& start = environment();
    // A Python program may set its own rank after the library was loaded.
    const config::Launcher launcher = start.launcher.rank >= 0 ? start.launcher : config::find_launcher();
    if (!open_session(launcher, [] { prepare_for_threads(); })) return;
    if (start.settings.signals) watch_signals();
    if (!start.rules.empty())
      say("injecting faults into pid " + std::to_string(getpid()) + ": " + start.settings.inject);
    record_process(first, launcher);
    if (start.settings.stacks) load_unwinder();
  });
  return trace_file() != nullptr;
}

void leave_parent() {
  const TraceFile* parents = trace_file();
  if (parents != nullptr && !are_system_calls_forbidden()) parents->unmap();
  reset_fork_gate();
  reset_stacks_after_fork();
}

void on_load() {
  claim_process(leave_parent);
  environment();
  watch_process();
}

}  // namespace rdmatrace::record
