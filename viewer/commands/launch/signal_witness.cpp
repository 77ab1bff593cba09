#include "viewer/commands/launch/signal_witness.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "tracer/config/small_file.hpp"

namespace rdmatrace::commands {

void SignalWitness::start() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const std::array<char*, 2> words = {const_cast<char*>("cat"), nullptr};
  const std::array<char*, 1> no_variables = {nullptr};
  if (posix_spawn(&pid_, "/bin/cat", &files, &attributes, words.data(), no_variables.data()) != 0) pid_ = -1;
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(ends[0]);
  input_ = ends[1];
}

void SignalWitness::stop() {
  if (input_ >= 0) close(std::exchange(input_, -1));
  if (is_present() && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  pid_ = -1;
}

uint64_t SignalWitness::take_signals() {
  constexpr std::string_view kLabel = "ShdPnd:";
  uint64_t pending = 0;
  config::each_line(fmt::format("/proc/{}/status", pid_).c_str(), [&](std::string_view line) {
    if (line.starts_with(kLabel)) pending = std::strtoull(&line[kLabel.size()], nullptr, 16);
  });
  // Nothing else clears another process's pending signals.
  if (pending != 0) {
    stop();
    start();
  }
  return pending;
}

}  // namespace rdmatrace::commands
