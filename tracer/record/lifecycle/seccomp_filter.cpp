#include "tracer/record/lifecycle/seccomp_filter.hpp"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <bitset>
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

Treatment treatment_for(uint32_t action) {
  if (action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG) return Treatment::Allows;
  return (action & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO ? Treatment::MayRefuse : Treatment::MayKill;
}

/// Runs the filter for one call. Where it compares anything but the call's number or the architecture, both ways are
/// followed. Jumps only lead forwards, so one pass does it.
Treatment treatment_of(std::span<const sock_filter> filter, uint32_t number) {
  enum Loaded : uint8_t { kNumber, kArch, kUnknown };
  std::array<std::bitset<BPF_MAXINSNS>, 3> reached{};  // The steps, by what the accumulator holds there.
  reached[kUnknown][0] = true;
  Treatment worst = Treatment::Allows;
  for (size_t at = 0; at < filter.size(); ++at) {
    const sock_filter& step = filter[at];
    const auto go_on = [&](Loaded loaded, size_t skipped) {
      if (at + 1 + skipped < filter.size()) reached[loaded][at + 1 + skipped] = true;
    };
    for (const Loaded loaded : {kNumber, kArch, kUnknown}) {
      if (!reached[loaded][at]) continue;
      const bool loads = step.code == (BPF_LD | BPF_W | BPF_ABS);
      if (BPF_CLASS(step.code) == BPF_RET) {
        worst = std::max(worst, step.code == (BPF_RET | BPF_K) ? treatment_for(step.k) : Treatment::MayKill);
      } else if (step.code == (BPF_JMP | BPF_JA)) {
        go_on(loaded, step.k);
      } else if (BPF_CLASS(step.code) == BPF_JMP) {
        const std::optional<bool> is_taken =
            loaded != kUnknown ? is_jump_taken(step, loaded == kNumber ? number : kArchitecture) : std::nullopt;
        if (is_taken != false) go_on(loaded, step.jt);
        if (is_taken != true) go_on(loaded, step.jf);
      } else if (loads && step.k == offsetof(seccomp_data, nr)) {
        go_on(kNumber, 0);
      } else {
        go_on(loads && step.k == offsetof(seccomp_data, arch) ? kArch : kUnknown, 0);
      }
    }
  }
  return worst;
}

}  // namespace

Treatment treatment_of_our_system_calls(std::span<const sock_filter> filter) {
  Treatment worst = Treatment::Allows;
  // The kernel refuses a longer filter.
  if (filter.size() > BPF_MAXINSNS) return worst;
  for (const uint32_t number : kOurSystemCalls) worst = std::max(worst, treatment_of(filter, number));
  return worst;
}

}  // namespace rdmatrace::record
