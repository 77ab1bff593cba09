#include "tracer/record/runtime/probe.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <span>

#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::record {

/// An entry that try_read() adds to its section. Each address is relative to the member that holds it.
struct ProbeSite {
  int32_t instruction;
  int32_t resume;
};

// NOLINTBEGIN: the linker's names.
extern "C" [[gnu::visibility("hidden")]] const ProbeSite __start_rdmatrace_probes[];
extern "C" [[gnu::visibility("hidden")]] const ProbeSite __stop_rdmatrace_probes[];
// NOLINTEND

namespace {

uintptr_t absolute(const int32_t& relative) { return reinterpret_cast<uintptr_t>(&relative) + relative; }

bool is_byte_readable(uintptr_t address) {
  if (address < kPageBytes) return false;
  if (!may_make_system_calls()) return try_read(reinterpret_cast<const void*>(address));
  // The address is given to rt_sigprocmask as the signal set, with an invalid operation. The kernel reads the set
  // first, so EFAULT means unreadable and EINVAL readable.
  constexpr uintptr_t kSetBytes = 8;
  const KeepErrno keep;
  return syscall(SYS_rt_sigprocmask, ~0, address & ~(kSetBytes - 1), nullptr, kSetBytes) == 0 || errno != EFAULT;
}

}  // namespace

bool resume_after_failed_read(void* signal_context) {
  mcontext_t& machine = static_cast<ucontext_t*>(signal_context)->uc_mcontext;
#if defined(__x86_64__)
  auto& instruction = reinterpret_cast<uintptr_t&>(machine.gregs[REG_RIP]);
#else
  auto& instruction = reinterpret_cast<uintptr_t&>(machine.pc);
#endif
  for (const ProbeSite& site : std::span(__start_rdmatrace_probes, __stop_rdmatrace_probes)) {
    if (absolute(site.instruction) != instruction) continue;
    instruction = absolute(site.resume);
    return true;
  }
  return false;
}

bool is_readable(const void* start, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  const uintptr_t last = first + size - 1;
  return is_byte_readable(first) && (first / kPageBytes == last / kPageBytes || is_byte_readable(last));
}

bool try_set_bits(void* word, uint32_t bits) {
  int no_waiters = 0;
  const uint32_t operation = FUTEX_OP(FUTEX_OP_OR, bits, FUTEX_OP_CMP_EQ, 0);
  return syscall(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, operation) >= 0;
}

}  // namespace rdmatrace::record
