// The trace of this process, and the recorder's one lock.
#pragma once

#include <memory>
#include <string_view>

#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/storage/chunk_pool.hpp"
#include "tracer/record/storage/history.hpp"
#include "tracer/record/storage/trace_file.hpp"

namespace rdmatrace::record {

struct Thread;

struct Session {
  explicit Session(std::unique_ptr<TraceFile> trace_file)
      : file(std::move(trace_file)), pool(*file), history(*file, pool) {
    if (!environment().settings.run.empty()) pool.set_aside(format::ChunkKind::Stacks);
  }

  std::unique_ptr<TraceFile> file;  // Its header and counts may be changed atomically without the lock.
  ChunkPool pool;
  History history;
  std::vector<Thread*> ended_threads;  // The state of threads that have ended, for new threads to take over.
  uint32_t thread_count = 0;
  std::vector<format::QueueSlot*> free_queue_slots;
};

/// The session under the recorder's lock, which is the only way to reach its pool. It is false once tracing has
/// stopped, and while a stalled thread holds the lock. The argument proves that the caller has claimed its thread's
/// state, so a signal handler that interrupted the recorder can never wait for its own thread. Changes errno.
class Locked {
 public:
  explicit Locked(const Thread& proof);
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

  explicit operator bool() const { return session_ != nullptr; }
  Session* operator->() const { return session_; }

 private:
  Session* session_ = nullptr;
};

/// Makes the trace, unless another thread has made it or has failed to. `prepare` runs once the file exists, before any
/// other thread can record. Returns whether this call made the trace.
bool open_session(const config::Launcher& launcher, Work prepare);

/// Null before the start, and if there is no trace.
TraceFile* trace_file();
/// The same for code outside a traced call, which may be running in a child that still sees its parent's trace.
TraceFile* own_trace_file();

/// Notes in the trace that calls have no record, and when they were made.
void count_unrecorded_calls(uint64_t count);

/// Appends a record to the control stream. Returns its serial, or 0 after counting it as unrecorded.
uint64_t append_control(const Locked& locked, format::CallRecord& record, Milestone milestone = Milestone::None);

/// Samples the queues' totals and ties ticks to the wall clock, if that is due. Returns the tick at which it next is.
uint64_t keep_time(const Thread& thread, uint64_t now);

/// Stops tracing for good, and says why.
void give_up(std::string_view reason);

/// Stops tracing for good, because stores no longer reach the file. Returns whether they are now safe from faults.
/// May be called from a signal handler.
[[gnu::cold]] bool abandon_file(const TraceFile& file);

/// Whether tracing failed to start or has stopped.
bool has_given_up();

}  // namespace rdmatrace::record
