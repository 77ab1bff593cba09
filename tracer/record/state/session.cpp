#include "tracer/record/state/session.hpp"

#include <pthread.h>

#include "tracer/record/evidence/modules.hpp"
#include "tracer/record/evidence/process.hpp"
#include "tracer/record/lifecycle/ending.hpp"
#include "tracer/record/loader/backtrace.hpp"
#include "tracer/record/runtime/arena.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/fork_gate.hpp"
#include "tracer/record/runtime/mutex.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/state/objects.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {
namespace {

constinit Mutex mutex;
// Stored with release order once it is whole; every load acquires.
constinit std::atomic<Session*> session = nullptr;
constinit std::atomic<bool> given_up = false;
constinit std::atomic<bool> is_watching = false;

void give_up(const char* reason) {
  given_up.store(true, std::memory_order_relaxed);
  if (TraceFile* file = trace_file()) file->set_flag(format::kStopped);
  warn(std::string("tracing has stopped: ") + reason);
}

bool take_lock() {
  if (has_given_up()) return false;
  if (arena::is_exhausted()) {
    give_up("there is no memory left");
  } else if (!mutex.lock()) {
    give_up("a thread never came back from the recorder");
  } else {
    return true;
  }
  return false;
}

/// The child is a new process that happens to hold objects. All that the parent recorded with is left behind.
void start_afresh_in_child() {
  reset_fork_gate();
  arena::reset_after_fork();
  mutex.reset();
  forget_thread();
  reset_stacks_after_fork();
  Session* parents = session.exchange(nullptr, std::memory_order_acq_rel);
  if (parents == nullptr) return;
  parents->file->unmap();
  forget_all_objects();
  forget_modules();
}

void watch_process() {
  if (is_watching.exchange(true, std::memory_order_relaxed)) return;
  pthread_atfork(close_fork_gate, open_fork_gate, start_afresh_in_child);
  watch_exit();
}

/// Returns whether this call made the trace.
bool create_session(const config::Launcher& launcher) {
  if (!take_lock()) return false;
  std::unique_ptr<TraceFile> file;
  const bool is_first = session.load(std::memory_order_acquire) == nullptr && !has_given_up();
  if (is_first) with_spare_descriptors([&] { file = TraceFile::create(launcher); });
  const bool made = file != nullptr;
  if (made) session.store(new Session(std::move(file)), std::memory_order_release);
  if (is_first && !made) given_up.store(true, std::memory_order_relaxed);
  mutex.unlock();
  return made;
}

}  // namespace

Locked::Locked(const Thread& /*proof*/) {
  Session* current = session.load(std::memory_order_acquire);
  if (current != nullptr && take_lock()) session_ = current;
}

Locked::~Locked() {
  if (session_ != nullptr) mutex.unlock();
}

TraceFile* trace_file() {
  Session* current = session.load(std::memory_order_acquire);
  return current != nullptr ? current->file.get() : nullptr;
}

void keep_time(const Thread& thread, uint64_t now) {
  if (!trace_file()->is_anchor_due(now)) return;
  const KeepErrno keep;
  const Locked current(thread);
  if (current) current->file->keep_time(now);
}

bool has_given_up() { return given_up.load(std::memory_order_relaxed); }

bool ensure_started(Thread& first) {
  if (trace_file() != nullptr || has_given_up()) return !has_given_up();
  on_private_stack([&] {
    watch_process();
    const Environment& start = environment();
    // A Python program may set its own rank.
    const config::Launcher launcher = start.launcher.rank >= 0 ? start.launcher : config::find_launcher();
    if (!create_session(launcher)) return;
    std::string complaints;
    for (const std::string& complaint : start.complaints) complaints += (complaints.empty() ? "" : "; ") + complaint;
    if (!complaints.empty()) warn(complaints);
    if (!start.rules.empty())
      say("injecting faults into pid " + std::to_string(getpid()) + ": " + start.settings.inject);
    record_process(first, launcher);
    if (start.settings.stacks) load_unwinder();
    if (start.settings.signals) watch_fatal_signals();
    watch_exec();
  });
  return trace_file() != nullptr;
}

void on_load() {
  environment();
  watch_process();
}

}  // namespace rdmatrace::record
