// Our handler of fatal signals. It recovers from the faults that we caused ourselves. Any other signal it adds to the
// trace, and then hands to the program's handler or to the default action.
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "tracer/record/lifecycle/ending.hpp"
#include "tracer/record/lifecycle/signal_actions.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/runtime/signal_mask.hpp"
#include "tracer/record/runtime/system_calls.hpp"
#include "tracer/record/state/session.hpp"

namespace rdmatrace::record {
namespace {

/// A mapped file raises SIGBUS when it was truncated, when its file system has shut down, or when a full disk cannot
/// copy a page on write. Returns whether the fault was one of those, and the store can now be tried again.
bool recover_from_trace_fault(const siginfo_t& info) {
  const TraceFile* file = trace_file();
  return info.si_signo == SIGBUS && file != nullptr && file->contains(info.si_addr) && abandon_file(*file);
}

/// The signal then stays pending until our handler returns, so a core dump shows the place and the details that it
/// would have shown.
void send_to_this_thread(siginfo_t& info) {
  const long tid = syscall(SYS_gettid);
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, info.si_signo, &info) != 0)
    syscall(SYS_tgkill, getpid(), tid, info.si_signo);
}

/// For a signal that was sent to a thread in which the program believes it blocked. The thread now really blocks it.
[[gnu::noinline]] void leave_pending(siginfo_t& info, SignalMask& mask_after) {
  change_mask(SIG_BLOCK, kGuardSignals);
  mask_after |= blocked_in_name_only(mask_after);
  if (info.si_code == SI_TKILL) return send_to_this_thread(info);
  kill(getpid(), info.si_signo);
}

[[gnu::noinline]] void take_default_action(siginfo_t& info, ucontext_t& context) {
  const int signal = info.si_signo;
  if (is_fault(info) && !may_make_system_calls()) {
    record_fatal_signal(info, context);
    // The instruction faults again, and the kernel kills a thread that blocks the signal of its fault.
    mask_in(context.uc_sigmask) |= mask_of(signal);
    return;
  }
  if (!is_fault(info) && getpid() == 1) return;
  change_mask(SIG_BLOCK, kBlockableSignals | mask_of(signal));
  record_fatal_signal(info, context);
  restore_default_action(signal);
  // The mask that returns may block it, as it does after a ppoll that unblocked it only for its own duration.
  mask_in(context.uc_sigmask) &= ~mask_of(signal);
  send_to_this_thread(info);
}

/// Returns the program's handler if that is to run.
[[gnu::noinline]] SignalHandler dispatch(int signal, siginfo_t& info, ucontext_t& context) {
  const KeepErrno keep;
  const AllowSystemCalls allow;
  const bool has_faulted = is_fault(info);
  if (has_faulted && (resume_after_failed_read(&context) || recover_from_trace_fault(info))) return nullptr;

  const bool is_blocked = (blocked_in_name_only(mask_in(context.uc_sigmask)) & mask_of(signal)) != 0;
  const sighandler_t handler = is_blocked ? SIG_IGN : take_programs_handler(signal);
  if (handler != SIG_DFL && handler != SIG_IGN) {
    record_handled_signal(info, context);
    if ((mask_of(signal) & kGuardSignals) != 0) leave_mask_to_program(mask_in(context.uc_sigmask));
    return reinterpret_cast<SignalHandler>(reinterpret_cast<void*>(handler));
  }
  // A fault can be neither blocked nor ignored.
  if (handler == SIG_DFL || has_faulted) {
    take_default_action(info, context);
  } else if (is_blocked) {
    leave_pending(info, mask_in(context.uc_sigmask));
  }
  return nullptr;
}

/// For a call from a handler that replaced ours unseen, and passes the signal on with nothing but its number.
[[gnu::noinline]] SignalHandler dispatch_bare(int signal) {
  const KeepErrno keep;
  const sighandler_t handler = take_programs_handler(signal);
  if (handler == SIG_IGN) return nullptr;
  if (handler != SIG_DFL) return reinterpret_cast<SignalHandler>(reinterpret_cast<void*>(handler));
  restore_default_action(signal);
  syscall(SYS_tgkill, getpid(), current_tid(), signal);
  return nullptr;
}

}  // namespace

void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  const bool has_details = is_on_stack(info) && is_on_stack(context) && info->si_signo == signal;
  const SignalHandler handler =
      has_details ? dispatch(signal, *info, *static_cast<ucontext_t*>(context)) : dispatch_bare(signal);
  // A tail call, so that the program's handler has all of its stack, and finds no frame of ours in a backtrace.
  if (handler != nullptr) handler(signal, info, context);
}

}  // namespace rdmatrace::record
