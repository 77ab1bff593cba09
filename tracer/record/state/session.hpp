// The trace of this process, from its first RDMA call on.
#pragma once

#include <memory>

#include "tracer/record/storage/chunk_pool.hpp"
#include "tracer/record/storage/trace_file.hpp"

namespace rdmatrace::record {

struct Thread;

struct Session {
  explicit Session(std::unique_ptr<TraceFile> trace_file) : file(std::move(trace_file)), pool(*file) {}

  std::unique_ptr<TraceFile> file;  // Its header and counts may be changed atomically without the lock.
  ChunkPool pool;
  std::vector<Thread*> idle_threads;
  uint32_t thread_count = 0;
  std::vector<format::QueueSlot*> idle_queue_slots;
};

/// The session under the recorder's one lock, which is the only way to reach its pool. False once tracing has
/// stopped. Taking it needs the calling thread's state, which a thread that is already in the recorder cannot get.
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

/// Starts tracing unless that was tried before. Returns whether it is going on.
bool ensure_started(Thread& first);

/// Null before the start, and if there is no trace.
TraceFile* trace_file();

/// For a thread that writes no records, and so never reaches the pool's own timekeeping.
void keep_time(const Thread& thread, uint64_t now);

/// Whether tracing failed to start or has stopped, for good.
bool has_given_up();

/// To be called when the library is loaded.
void on_load();

}  // namespace rdmatrace::record
