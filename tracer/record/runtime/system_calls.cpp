#include "tracer/record/runtime/system_calls.hpp"

#include <pthread.h>

#include <atomic>

#include "tracer/record/runtime/per_process.hpp"

namespace rdmatrace::record {
namespace {

RDMATRACE_PER_PROCESS std::atomic<bool> is_restricted = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_allowed = false;

}  // namespace

void restrict_system_calls() { is_restricted.store(true, std::memory_order_relaxed); }

bool are_system_calls_restricted() { return is_restricted.load(std::memory_order_relaxed); }

bool may_make_system_calls() { return is_allowed || !are_system_calls_restricted(); }

AllowSystemCalls::AllowSystemCalls(bool allow) : was_allowed_(is_allowed) { is_allowed = allow; }

AllowSystemCalls::~AllowSystemCalls() { is_allowed = was_allowed_; }

pid_t current_tid() {
  // glibc remembers the tid, and the kernel's ABI defines a thread's CPU clock as ~tid << 3, plus flags.
  clockid_t clock = 0;
  pthread_getcpuclockid(pthread_self(), &clock);
  return ~(clock >> 3);
}

}  // namespace rdmatrace::record
