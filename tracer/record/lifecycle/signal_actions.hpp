// The actions that the program has set for the fatal signals. The kernel has our handler in their place, with the
// program's own mask and flags, so that the program's handlers run as they would untraced.
#pragma once

#include <csignal>

#include "tracer/record/runtime/private_stack.hpp"

namespace rdmatrace::record {

using SignalHandler = void (*)(int, siginfo_t*, void*);

/// Puts our handler in front of the program's actions. Call it again once system calls are forbidden.
void watch_signals();

/// Runs `call`, which reads or sets the action of `signal`, while the kernel has the program's own action. So the call
/// does and returns what it would untraced. Signals are blocked meanwhile, unless the call `uses_mask`.
void with_programs_action(int signal, Work call, bool uses_mask = false);

/// Runs `exec` without our handler in front of an ignored signal, which the next program is to inherit as ignored.
void with_ignored_signals_ignored(Work exec);

/// To be called before a thread sets an alternate signal stack. `stack` may be a wild pointer.
void before_alternate_stack(const stack_t* stack);

/// The handler that the program has for `signal`, or SIG_DFL or SIG_IGN. SA_RESETHAND takes its effect.
sighandler_t take_programs_handler(int signal);

/// Gives the signal its default action in the kernel, for a process that is about to die of it.
void restore_default_action(int signal);

/// Our handler. In signals.cpp.
void on_fatal_signal(int signal, siginfo_t* info, void* context);

}  // namespace rdmatrace::record
