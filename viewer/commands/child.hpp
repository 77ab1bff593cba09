// The command that `run` starts, which should fare as if a shell had started it.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace rdmatrace::commands {

class Child {
 public:
  /// Starts `argv` in this process's environment. Until it ends, signals to this process are passed on to it.
  explicit Child(const std::vector<std::string>& argv);

  /// The errno with which it could not be started, or 0.
  [[nodiscard]] int start_error() const { return start_error_; }
  [[nodiscard]] pid_t pid() const { return pid_; }

  /// Its wait status, once it has ended. Without `block`, it returns at once.
  std::optional<int> wait(bool block);

 private:
  void pass_on(const siginfo_t& signal) const;

  pid_t pid_ = -1;
  int start_error_ = 0;
  sigset_t watched_{};
  sigset_t mask_before_{};
};

/// Dies of the signal in `wait_status`, without a core dump, or returns the status to exit with.
int end_likewise(int wait_status);

/// Why the loader would not put the preload into `command`, or nothing.
std::string why_not_preloadable(const std::string& command);

}  // namespace rdmatrace::commands
