// Tests whether the program's memory can be read. A program may pass a wild pointer that the library would reject
// without following it, and must not crash because we did follow it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rdmatrace::record {

/// The smallest page of any machine that we run on.
inline constexpr uintptr_t kPageBytes = 4096;

/// For the data path: reads one byte, which costs one instruction. If that faults, our handler of SIGSEGV makes this
/// return false. If the handler is the program's own, the fault goes to the program.
[[gnu::always_inline]] inline bool try_read(const void* address) {
  // The section lists each such instruction, and where to resume if it faults.
  asm goto(
#if defined(__x86_64__)
      "1: cmpb $0, (%0)\n"
#else
      "1: ldrb wzr, [%0]\n"
#endif
      ".pushsection rdmatrace_probes, \"a?\"\n"
      ".balign 4\n"
      ".long 1b - ., %l1 - .\n"
      ".popsection"
      :
      : "r"(address)
      : "cc"
      : unreadable);
  return true;
unreadable:
  return false;
}

/// For the signal handler: if try_read() caused the fault, changes `signal_context` so that it returns false.
bool resume_after_failed_read(void* signal_context);

/// Asks the kernel, so it needs no signal handler; where system calls are not allowed, it falls back on try_read().
/// Only the first and the last byte are tested. Leaves errno as it was.
bool is_readable(const void* start, size_t size);
inline bool is_readable(uintptr_t address) { return is_readable(reinterpret_cast<const void*>(address), 1); }

/// Whether `address` is in the frame of a near caller, which needs no system call to tell.
[[gnu::always_inline]] inline bool is_on_stack(const void* address) {
  constexpr uintptr_t kNear = 8192;
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(__builtin_dwarf_cfa()) < kNear;
}

/// Has the kernel OR `bits`, which must be below 2048, into a 32-bit word. Where a store would have raised a signal,
/// it returns false. Changes errno.
bool try_set_bits(void* word, uint32_t bits);
inline bool is_writable(void* word) { return try_set_bits(word, 0); }

}  // namespace rdmatrace::record
