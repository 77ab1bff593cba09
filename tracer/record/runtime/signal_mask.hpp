// The thread's signal mask, as the kernel has it and as the program believes it to be.
//
// The kernel kills a process whose thread faults while it blocks the signal. Servers often block every signal in their
// workers, so a thread that records keeps SIGSEGV and SIGBUS unblocked, and only remembers that the program blocked
// them. Otherwise a full disk beneath the trace would kill it.
#pragma once

#include <csignal>
#include <cstdint>

namespace rdmatrace::record {

/// In the kernel's form, which is also how a sigset_t begins.
using SignalMask = uint64_t;

constexpr SignalMask mask_of(int signal) { return SignalMask{1} << (signal - 1); }
inline SignalMask& mask_in(sigset_t& set) { return *reinterpret_cast<SignalMask*>(&set); }

/// The signals of the faults that we may cause, and recover from.
inline constexpr SignalMask kGuardSignals = mask_of(SIGSEGV) | mask_of(SIGBUS);
/// All but SIGBUS, which a store to the trace may raise, and the two that glibc keeps for itself.
inline constexpr SignalMask kBlockableSignals = ~(mask_of(SIGBUS) | mask_of(32) | mask_of(33));

/// Changes the real mask as sigprocmask does, and returns the one before.
SignalMask change_mask(int how, SignalMask signals);

/// Blocks signals while it exists, if system calls are allowed.
class BlockedSignals {
 public:
  BlockedSignals();
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals();

 private:
  bool is_blocking_;
  SignalMask before_ = 0;
};

/// From now on, the calling thread's real mask leaves the guard signals unblocked.
void keep_guard_signals_unblocked();

/// Ends that for good, in a thread that handles faults of its own. The kernel blocks and unblocks their signals unseen,
/// and we might take the next fault for one that the program had blocked.
void leave_mask_to_program(SignalMask& mask_after_handler);

/// The signals that the program has blocked in this thread, although its real mask, `real`, does not.
SignalMask blocked_in_name_only(SignalMask real);

/// Makes the real mask the program's own while it exists: for a call that reads the mask, changes it or passes it on.
class ProgramsMask {
 public:
  /// `may_block_guard` tells whether the call may block a guard signal.
  explicit ProgramsMask(bool may_block_guard = false);
  ProgramsMask(const ProgramsMask&) = delete;
  ProgramsMask& operator=(const ProgramsMask&) = delete;
  ~ProgramsMask();

 private:
  bool is_needed_ = false;
};

}  // namespace rdmatrace::record
