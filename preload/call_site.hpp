// The line of the program that made a call through a slot.
//
// Without optimisation, the inline functions of verbs.h are real ones, and every call of ibv_post_send would seem to
// come from the same line of that header. Their code is easy to tell: a call through a register, and then nothing
// but the return.
#pragma once

#include <cstdint>

#include "tracer/record/calls/fast_path.hpp"

namespace rdmatrace::preload {

/// What a frame pointer points to.
struct Frame {
  const Frame* caller;
  const uint8_t* return_address;
};

/// The wrapper's own return address, if the code at ours is the end of such a wrapper. Reading it is safe, since the
/// instructions that were matched are about to read the same word.
[[gnu::always_inline]] inline const void* site_beyond_wrapper(const Frame* frame) {
  const uint8_t* code = frame->return_address;
  constexpr uint8_t kNop = 0x90;
  if (*code == kNop) ++code;
  // GCC: leave; ret
  if (code[0] == 0xc9 && code[1] == 0xc3) return frame->caller->return_address;
  // Clang: add $N, %rsp; pop %rbp; ret
  const bool pops = code[0] == 0x48 && code[1] == 0x83 && code[2] == 0xc4 && code[4] == 0x5d && code[5] == 0xc3;
  const auto* saved =
      reinterpret_cast<const Frame*>(reinterpret_cast<const uint8_t*>(frame + 1) + (pops ? code[3] : 0));
  return pops && saved == frame->caller ? saved->return_address : frame->return_address;
}

/// To be called by the hook itself.
[[gnu::always_inline]] inline const void* call_site() {
#if defined(__x86_64__)
  const auto* frame = static_cast<const Frame*>(__builtin_frame_address(0));
  if (record::may_return_to_wrapper(frame->return_address)) return site_beyond_wrapper(frame);
#endif
  return __builtin_return_address(0);
}

}  // namespace rdmatrace::preload
