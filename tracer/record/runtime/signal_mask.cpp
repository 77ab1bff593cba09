#include "tracer/record/runtime/signal_mask.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::record {
namespace {

enum class Guards : uint8_t { NotYetKept, Kept, LeftToProgram };

struct Pretence {
  Guards guards;
  SignalMask in_name_only;
  // siglongjmp, setcontext and the return from a handler change the mask unseen. `in_name_only` therefore counts only
  // while the real mask is this one.
  SignalMask real;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Pretence pretence{};
/// While a BlockedSignals exists the mask is ours, and those who change it, such as libunwind, do so for us.
[[gnu::tls_model("initial-exec")]] constinit thread_local int own_blocks = 0;

void unblock_guard_signals() {
  const SignalMask own = change_mask(SIG_BLOCK, 0);
  // Noted first, since a signal that was pending arrives as soon as it is unblocked.
  pretence = {Guards::Kept, own & kGuardSignals, own & ~kGuardSignals};
  if (pretence.in_name_only != 0) change_mask(SIG_UNBLOCK, kGuardSignals);
}

}  // namespace

SignalMask change_mask(int how, SignalMask signals) {
  SignalMask before = 0;
  syscall(SYS_rt_sigprocmask, how, &signals, &before, sizeof before);
  return before;
}

BlockedSignals::BlockedSignals() : is_blocking_(may_make_system_calls()) {
  if (!is_blocking_) return;
  before_ = change_mask(SIG_BLOCK, kBlockableSignals);
  ++own_blocks;
}

BlockedSignals::~BlockedSignals() {
  if (!is_blocking_) return;
  --own_blocks;
  change_mask(SIG_SETMASK, before_);
}

void keep_guard_signals_unblocked() {
  if (pretence.guards == Guards::NotYetKept) unblock_guard_signals();
}

void leave_mask_to_program(SignalMask& mask_after_handler) {
  const SignalMask in_name_only = blocked_in_name_only(mask_after_handler);
  if (in_name_only != 0) change_mask(SIG_BLOCK, in_name_only);
  mask_after_handler |= in_name_only;
  pretence = {Guards::LeftToProgram, 0, 0};
}

SignalMask blocked_in_name_only(SignalMask real) { return real == pretence.real ? pretence.in_name_only : 0; }

ProgramsMask::ProgramsMask(bool may_block_guard) {
  if (pretence.guards != Guards::Kept || own_blocks != 0) return;
  // If it does not hold just now, as in a signal handler, it is left for when it does again.
  const SignalMask in_name_only = pretence.in_name_only != 0 ? blocked_in_name_only(change_mask(SIG_BLOCK, 0)) : 0;
  if (in_name_only != 0) change_mask(SIG_BLOCK, in_name_only);
  is_needed_ = may_block_guard || in_name_only != 0;
}

ProgramsMask::~ProgramsMask() {
  if (is_needed_) unblock_guard_signals();
}

}  // namespace rdmatrace::record
