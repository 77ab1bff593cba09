#include "tracer/record/state/thread.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/record/calls/control.hpp"
#include "tracer/record/state/session.hpp"

namespace rdmatrace::record {

constinit thread_local Thread* idle_self = nullptr;

namespace {

/// Set from the moment that a thread asks for its state, so that it cannot ask twice.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_attached = false;
constinit pthread_key_t exit_key{};
constinit bool has_exit_key = false;  // Under the recorder's lock.

void on_thread_exit(void* /*value*/) {
  const KeepErrno keep;
  Thread* thread = std::exchange(idle_self, nullptr);
  if (thread == nullptr) return;
  abandon_calls(*thread, 0);
  const Locked session(*thread);
  if (session) session->idle_threads.push_back(thread);
  // A later destructor of the program's may call a verb.
  is_attached = false;
}

/// Returns `fresh`, or an idle one in its place.
Thread* enlist(Thread* fresh) {
  const Locked session(*fresh);
  if (!session) return nullptr;
  if (!has_exit_key) has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
  if (!session->idle_threads.empty()) {
    Thread* idle = session->idle_threads.back();
    session->idle_threads.pop_back();
    return idle;
  }
  fresh->token = ++session->thread_count;
  fresh->slot = static_cast<format::ThreadSlot*>(
      session->pool.table_slot(format::ChunkKind::Threads, sizeof(format::ThreadSlot)));
  if (fresh->slot == nullptr) {
    fresh->slot = new format::ThreadSlot{};
    fresh->shared_counts = session->file->counts();
    ++session->file->header().loss.untabled;
  }
  return fresh;
}

format::ChunkHeader* next_chunk(Thread& thread, uint64_t now) {
  format::ChunkHeader* chunk = nullptr;
  bool is_new = false;
  if (const Locked session(thread); session) {
    const uint32_t count_before = session->file->chunk_count();
    chunk = session->pool.next_traffic(thread.chunk, thread.token - 1, thread.next_stream_index++, now);
    is_new = session->file->chunk_count() != count_before;
  }
  if (chunk != nullptr && is_new) trace_file()->fault_in(chunk);
  return chunk;
}

}  // namespace

Thread* attach_thread() {
  if (is_attached || has_given_up()) return nullptr;
  const KeepErrno keep;
  is_attached = true;
  auto* fresh = new Thread;
  fresh->tid = syscall(SYS_gettid);
  Thread* thread = ensure_started(*fresh) ? enlist(fresh) : nullptr;
  if (thread != nullptr) {
    thread->tid = thread->slot->tid = fresh->tid;
    thread->errno_location = &errno;
    thread->open_post = nullptr;
    // No time is within reach of this base, so the next record brings a new one with the new tid.
    thread->base_ticks = ticks() + (uint64_t{1} << 63);
    thread->last_ticks = ticks();
    if (has_exit_key) pthread_setspecific(exit_key, thread);
  }
  if (thread != fresh) delete fresh;
  return thread;
}

void forget_thread() {
  idle_self = nullptr;
  is_attached = false;
}

bool Thread::prepare(size_t size, uint64_t now, uint64_t site) {
  if (chunk == nullptr || cursor + size + sizeof(format::BaseRecord) >= limit) {
    const KeepErrno keep;
    // A thread that was refused asks again only now and then.
    if (chunk != nullptr || refusals++ % 1024 == 0) chunk = next_chunk(*this, now);
    open_post = nullptr;
    cursor = limit = nullptr;
    if (chunk == nullptr) {
      add_shared(trace_file()->header().loss.unrecorded_calls, 1);
      return false;
    }
    refusals = 0;
    cursor = body_of(chunk);
    limit = reinterpret_cast<std::byte*>(chunk) + trace_file()->chunk_size() - kShortRecord;
  }
  // Slow traffic may take hours to fill a chunk.
  keep_time(*this, now);
  base_ticks = now;
  base_site = site - std::min<uint64_t>(site, UINT32_MAX / 2);
  auto* base = reinterpret_cast<format::BaseRecord*>(cursor);
  *base = {0, format::kBaseRecord, 0, tid, base_ticks, base_site};
  commit(base + 1);
  return true;
}

}  // namespace rdmatrace::record
