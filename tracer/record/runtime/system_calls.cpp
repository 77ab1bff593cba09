#include "tracer/record/runtime/system_calls.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "tracer/record/runtime/per_process.hpp"

namespace rdmatrace::record {
namespace {

RDMATRACE_PER_PROCESS std::atomic<bool> is_restricted = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_allowed = false;

// Each side changes its own and then reads the other's, in sequential order.
constinit std::atomic<bool> is_forbidden = false;
RDMATRACE_PER_PROCESS std::atomic<int> allowed_threads = 0;

void set_allowed(bool allow) {
  if (allow == is_allowed) return;
  if (allow) ++allowed_threads;
  is_allowed = allow && !is_forbidden;
  if (!is_allowed) --allowed_threads;
}

}  // namespace

void restrict_system_calls() { is_restricted.store(true, std::memory_order_relaxed); }

void forbid_system_calls() {
  constexpr int kLongestWait = 5000;  // In pauses, so about a second.
  // Single system calls, such as the test of a pointer, are not announced. These pauses let them finish.
  constexpr int kShortestWait = 8;
  const AllowSystemCalls allow;
  is_forbidden = true;
  for (int pauses = 0; pauses < (allowed_threads > 1 ? kLongestWait : kShortestWait); ++pauses) pause_briefly();
}

bool are_system_calls_forbidden() { return is_forbidden.load(std::memory_order_relaxed); }

bool are_system_calls_restricted() {
  return is_restricted.load(std::memory_order_relaxed) || are_system_calls_forbidden();
}

bool may_make_system_calls() { return is_allowed || !are_system_calls_restricted(); }

AllowSystemCalls::AllowSystemCalls(bool allow) : was_allowed_(is_allowed) { set_allowed(allow); }

AllowSystemCalls::~AllowSystemCalls() { set_allowed(was_allowed_); }

void pause_briefly() {
  const KeepErrno keep;
  constexpr timespec kPause = {0, 150'000};
  if (may_make_system_calls()) syscall(SYS_nanosleep, &kPause, nullptr);
}

pid_t current_tid() {
  // glibc remembers the tid, and the kernel's ABI defines a thread's CPU clock as ~tid << 3, plus flags.
  clockid_t clock = 0;
  pthread_getcpuclockid(pthread_self(), &clock);
  return ~(clock >> 3);
}

}  // namespace rdmatrace::record
