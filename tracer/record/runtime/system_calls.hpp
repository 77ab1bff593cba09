// With RDMATRACE_RESERVE, the data path must make no system call: the program's seccomp filter may kill it for one.
// Once the trace is reserved, system calls are therefore off by default, and code that serves a control call turns
// them on for its own duration.
#pragma once

#include <sys/types.h>

#include <cerrno>

namespace rdmatrace::record {

/// From now on, may_make_system_calls() is false outside an AllowSystemCalls.
void restrict_system_calls();

bool may_make_system_calls();

class AllowSystemCalls {
 public:
  explicit AllowSystemCalls(bool allow = true);
  AllowSystemCalls(const AllowSystemCalls&) = delete;
  AllowSystemCalls& operator=(const AllowSystemCalls&) = delete;
  ~AllowSystemCalls();

 private:
  bool was_allowed_;
};

/// Whether restrict_system_calls() was called in this process.
bool are_system_calls_restricted();

/// What gettid would return, without a system call.
pid_t current_tid();

/// Restores errno when it goes out of scope.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = value_; }
  [[nodiscard]] int value() const { return value_; }

 private:
  int value_ = errno;
};

}  // namespace rdmatrace::record
