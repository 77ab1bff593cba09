#include "tracer/record/lifecycle/startup.hpp"

#include <pthread.h>
#include <unistd.h>

#include "tracer/record/evidence/process.hpp"
#include "tracer/record/lifecycle/ending.hpp"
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

namespace rdmatrace::record {
namespace {

// A forked child inherits the handlers, and has the same settings.
constinit std::atomic<bool> is_watching = false;
constinit std::atomic<bool> has_complained = false;

void before_fork() {
  close_fork_gate();
  begin_fork();
}

void after_fork_in_parent() {
  end_fork_in_parent();
  open_fork_gate();
}

/// Another library's constructor may call a verb before ours has run.
void watch_process() {
  note_initial_modules();
  if (is_watching.exchange(true, std::memory_order_relaxed)) return;
  pthread_atfork(before_fork, after_fork_in_parent, end_fork_in_child);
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
  arena::map_ahead();
  restrict_system_calls();
}

}  // namespace

bool ensure_started(Thread& first) {
  if (trace_file() != nullptr || has_given_up()) return !has_given_up();
  const AllowSystemCalls allow;
  on_private_stack([&] {
    watch_process();
    warn_about_settings();
    const Environment& start = environment();
    // A Python program may set its own rank after the library was loaded.
    const config::Launcher launcher = start.launcher.rank >= 0 ? start.launcher : config::find_launcher();
    if (!open_session(launcher, [] { prepare_for_threads(); })) return;
    if (start.settings.signals) watch_fatal_signals();
    if (!start.rules.empty())
      say("injecting faults into pid " + std::to_string(getpid()) + ": " + start.settings.inject);
    record_process(first, launcher);
    if (start.settings.stacks) load_unwinder();
  });
  return trace_file() != nullptr;
}

void start_afresh_in_child() {
  if (const TraceFile* parents = trace_file()) parents->unmap();
  reset_per_process_globals();
  reset_fork_gate();
  reset_stacks_after_fork();
}

void on_load() {
  environment();
  watch_process();
}

}  // namespace rdmatrace::record
