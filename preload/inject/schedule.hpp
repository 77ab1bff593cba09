// Counts calls against the rules of RDMATRACE_INJECT, and says what is to be done to each.
#pragma once

#include "tracer/config/injection.hpp"

namespace rdmatrace::preload {

struct Fault {
  int error = 0;
  int64_t delay_enter_ns = 0;
  int64_t delay_exit_ns = 0;

  [[nodiscard]] bool delays() const { return delay_enter_ns != 0 || delay_exit_ns != 0; }
};

// None of these changes errno.

bool has_rule_for(api::CallId call);

/// Counts one call. If several rules apply, the first error wins and the delays add up.
Fault count_call(api::CallId call, const api::Words& arguments);

/// Counts one completion that `poll` brought. Returns the status that it is to have, or 0 to leave it.
uint32_t count_completion(api::CallId poll);

/// Sleeps. Signals do not cut it short, and it is no cancellation point.
void delay(int64_t duration_ns);

}  // namespace rdmatrace::preload
