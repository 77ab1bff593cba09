// Adds a fatal signal to the trace, and then lets it do what it would have done.
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "tracer/record/lifecycle/ending.hpp"
#include "tracer/record/loader/backtrace.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM, SIGINT, SIGHUP, SIGQUIT};

constinit std::atomic<bool> is_dying = false;

bool is_fault(const siginfo_t& info) {
  const int signal = info.si_signo;
  return info.si_code > 0 && (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE);
}

/// Unwinding takes locks that the interrupted code may hold. If it hangs, the signal comes again.
void take_stack_within_a_second(int signal, void* context, format::Ending& ending) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  int timer = 0;
  const itimerspec second = {{}, {1, 0}};
  if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) return;
  syscall(SYS_timer_settime, timer, 0, &second, nullptr);
  on_private_stack([&] {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal);
    pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    store_release(ending.frame_count, capture_signal_stack(context, ending.frames));
    pthread_sigmask(SIG_BLOCK, &only, nullptr);
  });
}

void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  const KeepErrno keep;
  struct sigaction current {};
  sigaction(signal, nullptr, &current);
  // A handler that the program installed later may pass signals on to what it replaced. Untraced, that would have
  // been SIG_DFL, which is not called. It also may have left out the last two arguments.
  const bool is_chained = current.sa_sigaction != on_fatal_signal && current.sa_handler != SIG_DFL;
  if (is_chained && signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGFPE) return;

  struct sigaction fatal {};
  fatal.sa_handler = SIG_DFL;
  sigaction(signal, &fatal, nullptr);
  // A program that puts us back with signal(2) drops the flag too.
  const bool has_details = (current.sa_flags & SA_SIGINFO) != 0;
  format::Ending* ending = is_dying.exchange(true, std::memory_order_relaxed) ? nullptr : begin_ending(signal);
  if (ending != nullptr) {
    ending->signal_code = has_details ? info->si_code : SI_KERNEL;
    if (has_details)
      ending->address = is_fault(*info)                                   ? reinterpret_cast<uintptr_t>(info->si_addr)
                        : info->si_code <= 0 && info->si_code != SI_TIMER ? info->si_pid
                                                                          : 0;
    store_release(ending->kind, format::EndKind::Signal);
    if (has_details) take_stack_within_a_second(signal, context, *ending);
  }
  // It stays pending until this returns, so a core dump shows the place and the details that it would have shown.
  const long tid = syscall(SYS_gettid);
  if (!has_details || syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, signal, info) != 0)
    syscall(SYS_tgkill, getpid(), tid, signal);
}

}  // namespace

void watch_fatal_signals() {
  // The kernel drops signals that a namespace's first process has no handler for.
  if (getpid() == 1) return;
  struct sigaction ours {};
  ours.sa_sigaction = on_fatal_signal;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigfillset(&ours.sa_mask);
  for (const int signal : kFatalSignals) {
    struct sigaction before {};
    if (sigaction(signal, nullptr, &before) != 0 || before.sa_handler != SIG_DFL) continue;
    // Another thread may have installed one in between.
    if (sigaction(signal, &ours, &before) == 0 && before.sa_handler != SIG_DFL) sigaction(signal, &before, nullptr);
  }
}

}  // namespace rdmatrace::record
