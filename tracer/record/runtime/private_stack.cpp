#include "tracer/record/runtime/private_stack.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>

#include "tracer/record/runtime/signal_mask.hpp"
#include "tracer/record/runtime/system_calls.hpp"

/// Calls function(argument) with the stack pointer at `top`. Unwinders can see through it.
extern "C" void rdmatrace_call_on_stack(void* argument, void (*function)(void*), void* top);

namespace rdmatrace::record {
namespace {

constexpr size_t kStackBytes = 512 << 10;
constexpr int kDescriptorsWanted = 8;

constinit std::array<std::atomic<std::byte*>, 4> idle_stacks{};
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_on_private_stack = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_descriptors = false;

std::byte* take_stack() {
  for (auto& idle : idle_stacks) {
    // Pairs with the release in give_back().
    if (std::byte* stack = idle.exchange(nullptr, std::memory_order_acquire)) return stack;
  }
  void* pages = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages != MAP_FAILED ? static_cast<std::byte*>(pages) : nullptr;
}

void give_back(std::byte* stack) {
  for (auto& idle : idle_stacks) {
    std::byte* none = nullptr;
    if (idle.compare_exchange_strong(none, stack, std::memory_order_release)) return;
  }
  munmap(stack, kStackBytes);
}

/// Whether opening a few files would use up the program's descriptors, or take the number of a standard stream that the
/// program has closed.
bool are_descriptors_scarce() {
  const int lowest_free = open("/", O_PATH | O_CLOEXEC);
  if (lowest_free < 0) return errno == EMFILE;
  close(lowest_free);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return lowest_free <= STDERR_FILENO || static_cast<rlim_t>(lowest_free) + kDescriptorsWanted > limit.rlim_cur;
}

int run_with_private_table(void* work) {
  for (int fd = 0; fd <= kDescriptorsWanted; ++fd) {
    if (fd != STDERR_FILENO) syscall(SYS_close, fd);
  }
  (*static_cast<Work*>(work))();
  return 0;
}

/// The helper is a thread with its own descriptor table. It shares everything else, even thread-local storage, with the
/// calling thread, which sleeps until the helper ends.
bool run_in_helper(Work work) {
  std::byte* stack = take_stack();
  if (stack == nullptr) return false;
  constexpr int kFlags = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_VFORK;
  const bool ran = clone(run_with_private_table, stack + kStackBytes, kFlags, &work) > 0;
  give_back(stack);
  return ran;
}

}  // namespace

void on_private_stack(Work work) {
  if (is_on_private_stack || !may_make_system_calls()) return work();
  const AllowSystemCalls allow;  // So that forbid_system_calls() waits for the work.
  std::byte* stack = take_stack();
  if (stack == nullptr) return;
  const BlockedSignals blocked;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  is_on_private_stack = true;
  rdmatrace_call_on_stack(
      &work, [](void* argument) { (*static_cast<Work*>(argument))(); }, stack + kStackBytes);
  is_on_private_stack = false;
  give_back(stack);
  pthread_setcancelstate(cancel_state, nullptr);
}

void with_spare_descriptors(Work work) {
  if (!may_make_system_calls()) return;
  on_private_stack([&] {
    if (has_descriptors) return work();
    has_descriptors = true;
    if (!are_descriptors_scarce() || !run_in_helper(work)) work();
    has_descriptors = false;
  });
}

}  // namespace rdmatrace::record
