#include "tracer/record/lifecycle/seccomp_filter.hpp"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace rdmatrace::record {
namespace {

constexpr uint32_t kOurSystemCalls[] = {
#define CALL(name) SYS_##name,
#include "tracer/record/lifecycle/system_calls.def"
#undef CALL
};

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#endif

std::optional<bool> is_jump_taken(const sock_filter& jump, uint32_t value) {
  switch (jump.code) {
    case BPF_JMP | BPF_JEQ | BPF_K: return value == jump.k;
    case BPF_JMP | BPF_JGT | BPF_K: return value > jump.k;
    case BPF_JMP | BPF_JGE | BPF_K: return value >= jump.k;
    case BPF_JMP | BPF_JSET | BPF_K: return (value & jump.k) != 0;
    default: return std::nullopt;
  }
}

/// Runs the filter. The answer is no as soon as it looks at an argument, or does anything but compare and return.
bool allows(std::span<const sock_filter> filter, uint32_t number) {
  uint32_t value = 0;
  for (size_t at = 0; at < filter.size(); ++at) {
    const sock_filter& step = filter[at];
    const bool loads = step.code == (BPF_LD | BPF_W | BPF_ABS);
    if (loads && step.k == offsetof(seccomp_data, nr)) {
      value = number;
    } else if (loads && step.k == offsetof(seccomp_data, arch)) {
      value = kArchitecture;
    } else if (step.code == (BPF_JMP | BPF_JA)) {
      at += step.k;
    } else if (const std::optional<bool> is_taken = is_jump_taken(step, value)) {
      at += *is_taken ? step.jt : step.jf;
    } else {
      return step.code == (BPF_RET | BPF_K) && (step.k == SECCOMP_RET_ALLOW || step.k == SECCOMP_RET_LOG);
    }
  }
  return false;
}

}  // namespace

bool allows_our_system_calls(std::span<const sock_filter> filter) {
  return std::ranges::all_of(kOurSystemCalls, [&](uint32_t number) { return allows(filter, number); });
}

}  // namespace rdmatrace::record
