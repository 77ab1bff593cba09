// Stacks, through a libunwind that the program cannot see and that cannot touch the program's descriptors.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <span>

namespace rdmatrace::record {

/// Does without if libunwind is not installed. Not to be called under the recorder's lock: it takes the loader's.
void load_unwinder();

/// Return addresses, innermost first, without our own. Both need the stack that on_private_stack() gives. There are
/// none where system calls are not allowed.
size_t capture_stack(std::span<uint64_t> into);
/// From the context that a signal interrupted, whose instruction is the first.
size_t capture_signal_stack(ucontext_t& context, std::span<uint64_t> into);

uint64_t instruction_of(const ucontext_t& context);

void reset_stacks_after_fork();

}  // namespace rdmatrace::record
