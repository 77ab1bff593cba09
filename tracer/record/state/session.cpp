#include "tracer/record/state/session.hpp"

#include "tracer/record/runtime/arena.hpp"
#include "tracer/record/runtime/atomics.hpp"
#include "tracer/record/runtime/mutex.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::record {
namespace {

RDMATRACE_PER_PROCESS Mutex mutex;
// Stored with release order once it is whole; every load acquires.
RDMATRACE_PER_PROCESS std::atomic<Session*> started_session = nullptr;
RDMATRACE_PER_PROCESS std::atomic<bool> given_up = false;
RDMATRACE_PER_PROCESS std::atomic<uint64_t> calls_before_start = 0;  // Made while another thread was making the trace.

[[gnu::hot]] bool take_lock() {
  if (!has_given_up() && arena::is_exhausted()) give_up("there is no memory left");
  if (has_given_up()) return false;
  if (mutex.lock()) return true;
  warn(
      "a thread has been in the recorder for two seconds, perhaps waiting for the disk; until it comes back, some "
      "calls are only counted");
  return false;
}

[[gnu::cold, gnu::noinline]] uint64_t end_interval(const Thread& thread, History& history, uint64_t due, uint64_t now) {
  if (!history.claim(due, now)) return history.due();
  const KeepErrno keep;
  if (const Locked current(thread); current) {
    current->file->keep_time(now);
    history.sample(due, now);
  }
  return history.due();
}

}  // namespace

[[gnu::hot]] Locked::Locked(const Thread& /*proof*/) {
  Session* current = started_session.load(std::memory_order_acquire);
  while (current != nullptr && !has_given_up()) {
    current->file->grow_if_needed();
    if (current->file->was_truncated() && may_make_system_calls()) abandon_file(*current->file);
    if (!take_lock()) return;
    // Other threads may have taken the new chunks meanwhile.
    if (!current->file->needs_growth()) {
      session_ = current;
      return;
    }
    mutex.unlock();
  }
}

[[gnu::hot]] Locked::~Locked() {
  if (session_ != nullptr) mutex.unlock();
}

bool open_session(const config::Launcher& launcher, Work prepare) {
  if (!take_lock()) return false;
  std::unique_ptr<TraceFile> file;
  if (trace_file() == nullptr && !has_given_up()) {
    with_spare_descriptors([&] { file = TraceFile::create(launcher); });
    given_up.store(file == nullptr, std::memory_order_relaxed);
  }
  const bool is_made = file != nullptr;
  if (is_made) {
    prepare();
    started_session.store(new Session(std::move(file)), std::memory_order_release);
    if (const uint64_t missed = calls_before_start.exchange(0)) count_unrecorded_calls(missed);
  }
  mutex.unlock();
  return is_made;
}

TraceFile* own_trace_file() {
  TraceFile* file = trace_file();
  return file != nullptr && !is_in_parents_state() ? file : nullptr;
}

[[gnu::hot]] TraceFile* trace_file() {
  Session* current = started_session.load(std::memory_order_acquire);
  return current != nullptr ? current->file.get() : nullptr;
}

void count_unrecorded_calls(uint64_t count) {
  const TraceFile* file = trace_file();
  if (file == nullptr) return void(calls_before_start += count);
  store_relaxed(file->header().unrecorded_until, ticks());
  add_shared(file->header().loss.unrecorded_calls, count);
}

uint64_t append_control(const Locked& locked, format::CallRecord& record, Milestone milestone) {
  const uint64_t serial = locked ? locked->pool.append_control(record, milestone) : 0;
  if (serial == 0) count_unrecorded_calls(1);
  return serial;
}

[[gnu::hot]] uint64_t keep_time(const Thread& thread, uint64_t now) {
  History& history = started_session.load(std::memory_order_acquire)->history;
  const uint64_t due = history.due();
  return now < due ? due : end_interval(thread, history, due, now);
}

void give_up(std::string_view reason) {
  given_up.store(true, std::memory_order_relaxed);
  if (TraceFile* file = trace_file()) file->set_flag(format::kStopped);
  warn(std::string("tracing has stopped: ").append(reason));
}

bool abandon_file(const TraceFile& file) {
  const bool is_detached = file.detach();
  on_private_stack([&] {
    give_up("cannot write to " + file.path() + ": it was truncated, or its file system has failed or is full");
  });
  return is_detached;
}

bool has_given_up() { return given_up.load(std::memory_order_relaxed); }

}  // namespace rdmatrace::record
