#include "tracer/record/state/thread.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "tracer/record/state/session.hpp"
#include "tracer/record/state/upcalls.hpp"

namespace rdmatrace::record {

constinit thread_local Thread* idle_self = nullptr;

namespace {

struct Attachment {
  bool has_asked;            // Set from the moment that the thread asks for its state, so that it cannot ask twice.
  Thread* state;             // Whether or not it is claimed.
  pid_t forking_pid;         // While the thread is in fork(): the parent.
  Thread* idle_during_fork;  // Takes the place of idle_self meanwhile.
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Attachment attachment{};

// Set when the library is loaded, or under the recorder's lock.
constinit pthread_key_t exit_key{};
constinit bool has_exit_key = false;

/// A thread that has had this many records dropped is busy, and may use the chunks that are held back for such threads.
constexpr uint32_t kRefusalsOfBusyThread = 8;
/// Otherwise it asks for a chunk again after this many, since each try takes the lock.
constexpr uint32_t kRefusalsPerRetry = 1024;

void on_thread_exit(void* /*value*/) {
  const KeepErrno keep;
  Thread* thread = std::exchange(idle_self, nullptr);
  if (thread == nullptr) return;
  abandon_calls(*thread, 0);
  const Locked session(*thread);
  if (session) session->ended_threads.push_back(thread);
  // A later destructor of the program's may call a verb.
  attachment = {};
}

/// Returns the state of a thread that has ended if there is one, and otherwise `fresh` with a stream and a slot.
Thread* register_thread(Thread* fresh) {
  const Locked session(*fresh);
  if (!session) return nullptr;
  watch_thread_exits();
  if (!session->ended_threads.empty()) {
    Thread* ended = session->ended_threads.back();
    session->ended_threads.pop_back();
    return ended;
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

/// An ended thread keeps its chunk for its successor, but only while no running thread needs one.
void close_chunks_of_ended_threads(const Locked& session) {
  for (Thread* ended : session->ended_threads) {
    if (!session->pool.has_too_many_streams(false)) return;
    session->pool.close_traffic(ended->token - 1, ended->last_ticks);
    ended->chunk = nullptr;
    ended->cursor = ended->limit = nullptr;
  }
}

format::ChunkHeader* next_chunk(Thread& thread, uint64_t now, bool is_busy) {
  format::ChunkHeader* chunk = nullptr;
  bool is_new = false;
  // The index rises even if there is no chunk to be had, and the gap tells readers that records are missing.
  const uint64_t index = thread.next_stream_index++;
  if (const Locked session(thread); session) {
    session->pool.close_traffic(thread.token - 1, now);
    close_chunks_of_ended_threads(session);
    const uint32_t count_before = session->file->chunk_count();
    if (!session->pool.has_too_many_streams(is_busy)) chunk = session->pool.open_traffic(thread.token - 1, index, now);
    is_new = session->file->chunk_count() != count_before;
  }
  if (chunk != nullptr && is_new) trace_file()->fault_in(chunk);
  return chunk;
}

void move_idle_slot(Thread*& from, Thread*& to) {
  if (attachment.state != nullptr) attachment.state->idle_slot = &to;
  to = std::exchange(from, nullptr);
}

}  // namespace

void watch_thread_exits() {
  if (!has_exit_key) has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

Thread* attach_thread() {
  const KeepErrno keep;
  if (attachment.forking_pid != 0 && attachment.forking_pid != getpid()) end_fork_in_child();
  if (attachment.idle_during_fork != nullptr) return std::exchange(attachment.idle_during_fork, nullptr);
  if (attachment.has_asked || has_given_up()) return nullptr;
  attachment.has_asked = true;
  auto* fresh = new Thread;
  fresh->tid = current_tid();
  Thread* thread = ensure_started(*fresh) ? register_thread(fresh) : nullptr;
  if (thread != nullptr) {
    thread->tid = thread->slot->tid = fresh->tid;
    thread->idle_slot = attachment.forking_pid != 0 ? &attachment.idle_during_fork : &idle_self;
    thread->errno_location = &errno;
    thread->open_post = nullptr;
    thread->refusals = 0;
    // No time is within reach of this base, so the next record brings a new one with the new tid.
    thread->base_ticks = ticks() + (uint64_t{1} << 63);
    thread->last_ticks = ticks();
    if (has_exit_key) pthread_setspecific(exit_key, thread);
  }
  if (thread != fresh) delete fresh;
  attachment.state = thread;
  // If the lock was stuck, the thread's next call tries again.
  attachment.has_asked = thread != nullptr;
  return thread;
}

void begin_fork() {
  attachment.forking_pid = getpid();
  move_idle_slot(idle_self, attachment.idle_during_fork);
}

void end_fork_in_parent() {
  move_idle_slot(attachment.idle_during_fork, idle_self);
  attachment.forking_pid = 0;
}

void end_fork_in_child() {
  if (attachment.forking_pid == 0) return;  // An earlier handler called a verb, which has done all this.
  attachment = {};
  start_afresh_in_child();
}

bool Thread::prepare(size_t size, uint64_t now, uint64_t site) {
  const uint64_t sample_due = keep_time(*this, now);
  if (chunk == nullptr || cursor + size + sizeof(format::BaseRecord) >= limit) {
    const KeepErrno keep;
    if (refusals % kRefusalsPerRetry == 0 || refusals == kRefusalsOfBusyThread)
      chunk = next_chunk(*this, now, chunk != nullptr || refusals != 0);
    open_post = nullptr;
    cursor = limit = nullptr;
    if (chunk == nullptr) {
      ++refusals;
      count_unrecorded_call();
      return false;
    }
    refusals = 0;
    cursor = body_of(chunk);
    limit = reinterpret_cast<std::byte*>(chunk) + trace_file()->chunk_size() - kShortRecord;
  }
  // The base is dated back, so that offsets from it run out just when the next sample of the history is due. The
  // data path tests for that anyway, and so needs no test of its own for samples.
  base_ticks = now - (UINT32_MAX - std::min<uint64_t>(sample_due - now - 1, UINT32_MAX));
  base_site = site - std::min<uint64_t>(site, UINT32_MAX / 2);
  auto* base = reinterpret_cast<format::BaseRecord*>(cursor);
  *base = {0, format::kBaseRecord, 0, tid, base_ticks, base_site};
  commit(base + 1);
  return true;
}

}  // namespace rdmatrace::record
