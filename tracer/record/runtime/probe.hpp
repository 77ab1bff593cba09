// Asks the kernel whether memory can be touched, without touching it and without a descriptor.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace rdmatrace::record {

/// The smallest page of any machine that we run on.
inline constexpr uintptr_t kPageBytes = 4096;

/// Changes errno. The kernel reads the signal set before it rejects the operation.
inline bool is_readable(uintptr_t address) {
  constexpr uintptr_t kSetBytes = 8;
  if (address < kPageBytes) return false;
  return syscall(SYS_rt_sigprocmask, ~0, address & ~(kSetBytes - 1), nullptr, kSetBytes) == 0 || errno != EFAULT;
}

inline bool is_readable(const void* start, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  const uintptr_t last = first + size - 1;
  return is_readable(first) && (first / kPageBytes == last / kPageBytes || is_readable(last));
}

/// Whether `address` is in the frame of a near caller, which needs no system call to tell.
[[gnu::always_inline]] inline bool is_on_stack(const void* address) {
  constexpr uintptr_t kNear = 8192;
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(__builtin_dwarf_cfa()) < kNear;
}

/// Changes errno. The kernel ORs the word with 0.
inline bool is_writable(void* word) {
  int unused = 0;
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) >=
         0;
}

}  // namespace rdmatrace::record
