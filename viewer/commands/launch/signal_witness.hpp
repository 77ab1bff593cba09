// Tells a signal that was sent to this process alone from one that was sent to its whole process group or cgroup.
//
// The kernel delivers both alike. So an idle process stands beside the command with every signal blocked: what is
// pending there was sent to the command too. It runs `cat`, so that `pidof rdmatrace` and `pkill` do not find it.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace rdmatrace::commands {

class SignalWitness {
 public:
  SignalWitness() { start(); }
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;
  ~SignalWitness() { stop(); }

  /// False if it could not be started, as in a container that has no `cat`.
  [[nodiscard]] bool is_present() const { return pid_ > 0; }

  /// The signals that it got since the last call: bit N - 1 stands for signal N.
  uint64_t take_signals();

 private:
  void start();
  void stop();

  pid_t pid_ = -1;
  int input_ = -1;  // It ends when this is closed, so also when this process is killed.
};

}  // namespace rdmatrace::commands
