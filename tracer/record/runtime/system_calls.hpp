// Whether the recorder may make a system call. The program's seccomp filter may kill it for one.
//
// With RDMATRACE_RESERVE they are restricted: off by default, and code that serves a control call turns them on for
// its own duration. Once the program has installed a filter that does not allow them all, they are forbidden.
#pragma once

#include <sys/types.h>

#include <cerrno>

namespace rdmatrace::record {

/// From now on, may_make_system_calls() is false outside an AllowSystemCalls.
void restrict_system_calls();
/// From now on it is always false, in forked children too. Waits briefly for the threads in an AllowSystemCalls.
void forbid_system_calls();

bool may_make_system_calls();
/// Whether they are restricted or forbidden.
bool are_system_calls_restricted();
bool are_system_calls_forbidden();

class AllowSystemCalls {
 public:
  explicit AllowSystemCalls(bool allow = true);
  AllowSystemCalls(const AllowSystemCalls&) = delete;
  AllowSystemCalls& operator=(const AllowSystemCalls&) = delete;
  ~AllowSystemCalls();

 private:
  bool was_allowed_;
};

/// Sleeps for 150 microseconds, if system calls are allowed. Leaves errno as it was.
void pause_briefly();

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
