// The handler of fatal signals. It recovers from the faults that we caused ourselves. Any other signal it adds to the
// trace, and then lets the default action happen.
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "tracer/record/calls/own_queues.hpp"
#include "tracer/record/lifecycle/ending.hpp"
#include "tracer/record/loader/backtrace.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/session.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM, SIGINT, SIGHUP, SIGQUIT};

RDMATRACE_PER_PROCESS std::atomic<bool> is_dying = false;

bool is_fault(const siginfo_t& info) {
  const int signal = info.si_signo;
  return info.si_code > 0 && (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE);
}

pid_t sender_of(const siginfo_t& info) { return info.si_code <= 0 && info.si_code != SI_TIMER ? info.si_pid : 0; }

/// A mapped file raises SIGBUS when it was truncated, when its file system has shut down, or when a full disk cannot
/// copy a page on write. Returns whether the fault was one of those, and the store can now be tried again.
bool recover_from_trace_fault(const siginfo_t& info) {
  const TraceFile* file = trace_file();
  if (info.si_signo != SIGBUS || file == nullptr || !file->contains(info.si_addr) || !file->detach()) return false;
  on_private_stack([&] {
    give_up("cannot write to " + file->path() + ": it was truncated, or its file system has failed or is full");
  });
  return true;
}

/// Takes the stack, and searches the rings that the program drives itself. Both take locks that the interrupted code
/// may hold. If they hang, a timer sends the signal again, and by then its action is the default one.
void gather_within_a_second(int signal, void* context, format::Ending& ending) {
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
    search_at_end();
    pthread_sigmask(SIG_BLOCK, &only, nullptr);
  });
}

void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  const KeepErrno keep;
  const AllowSystemCalls allow;
  struct sigaction current {};
  sigaction(signal, nullptr, &current);
  // A handler that the program installed later may pass signals on to the one that it replaced. Untraced, that would
  // have been SIG_DFL, which is not called. Such a handler may also leave out the last two arguments.
  const bool is_chained = current.sa_sigaction != on_fatal_signal && current.sa_handler != SIG_DFL;
  if (is_chained && signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGFPE) return;

  // A program that puts our handler back with signal(2) drops SA_SIGINFO.
  const bool has_details = (current.sa_flags & SA_SIGINFO) != 0;
  const bool has_faulted = has_details && is_fault(*info);
  if (has_faulted && (resume_after_failed_read(context) || recover_from_trace_fault(*info))) return;
  if (has_details && !has_faulted && getpid() == 1) return;

  struct sigaction fatal {};
  fatal.sa_handler = SIG_DFL;
  sigaction(signal, &fatal, nullptr);
  format::Ending* ending = is_dying.exchange(true, std::memory_order_relaxed) ? nullptr : begin_ending(signal);
  if (ending != nullptr) {
    ending->signal_code = has_details ? info->si_code : SI_KERNEL;
    if (has_details) ending->address = has_faulted ? reinterpret_cast<uintptr_t>(info->si_addr) : sender_of(*info);
    store_release(ending->kind, format::EndKind::Signal);
    if (has_details) gather_within_a_second(signal, context, *ending);
  }
  // The signal stays pending until this handler returns, so a core dump shows the place and the details that it would
  // have shown.
  const long tid = syscall(SYS_gettid);
  if (!has_details || syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, signal, info) != 0)
    syscall(SYS_tgkill, getpid(), tid, signal);
}

}  // namespace

void watch_fatal_signals() {
  struct sigaction ours {};
  ours.sa_sigaction = on_fatal_signal;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigfillset(&ours.sa_mask);
  sigdelset(&ours.sa_mask, SIGBUS);  // The handler itself writes to the trace.
  for (const int signal : kFatalSignals) {
    // The kernel drops a signal that is sent to a container's first process if that has no handler for it. So there
    // we take only the two that we may cause ourselves, and our handler ignores them unless they come from a fault.
    if (getpid() == 1 && signal != SIGSEGV && signal != SIGBUS) continue;
    struct sigaction before {};
    if (sigaction(signal, nullptr, &before) != 0 || before.sa_handler != SIG_DFL) continue;
    // Another thread may have installed one in between.
    if (sigaction(signal, &ours, &before) == 0 && before.sa_handler != SIG_DFL) sigaction(signal, &before, nullptr);
  }
}

}  // namespace rdmatrace::record
