#include "viewer/base/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

namespace rdmatrace::base {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Terminal::Terminal(Stream stream)
    : Output(stream == Stream::Stderr ? STDERR_FILENO : STDOUT_FILENO, "the output"), interactive_(isatty(fd_) != 0) {
  std::signal(SIGPIPE, SIG_IGN);
  if (!interactive_ || variable("TERM") == "dumb") return;
  colour_ = variable("NO_COLOR").empty();
  if (winsize size{}; ioctl(fd_, TIOCGWINSZ, &size) == 0 && size.ws_col != 0) width_ = size.ws_col;
  if (stream == Stream::Paged) start_pager();
}

Terminal::~Terminal() {
  try {
    flush();
  } catch (const std::exception&) {
    // Only reached when the command is already failing for another reason.
  }
  close_pager();
}

void Terminal::start_pager() {
  const char* chosen = std::getenv("PAGER");
  const char* command = chosen != nullptr ? chosen : "command -v less >/dev/null && exec less; exec cat";
  std::array<int, 2> ends{};
  if (*command == '\0' || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  pager_ = fork();
  if (pager_ == 0) {
    dup2(ends[0], STDIN_FILENO);
    std::signal(SIGPIPE, SIG_DFL);
    // Quit if it fits one screen, pass colours on, and leave the text behind.
    setenv("LESS", "FRX", 0);
    execl("/bin/sh", "sh", "-c", command, nullptr);
    _exit(127);
  }
  close(ends[0]);
  if (pager_ < 0) {
    close(ends[1]);
    return;
  }
  // Leave Ctrl-C to the pager. If we exited first, the pager and the shell would both read the terminal.
  std::signal(SIGINT, SIG_IGN);
  fd_ = ends[1];
}

void Terminal::close_pager() {
  if (pager_ < 0) return;
  close(fd_);
  fd_ = STDOUT_FILENO;
  while (waitpid(pager_, nullptr, 0) < 0 && errno == EINTR) {
  }
  pager_ = -1;
}

void Terminal::finish() {
  flush();
  close_pager();
}

bool Terminal::is_file() const {
  struct stat file {};
  return fstat(fd_, &file) == 0 && S_ISREG(file.st_mode);
}

std::string Terminal::paint(Style style, std::string_view text) const {
  constexpr const char* kCodes[] = {"", "\033[1m", "\033[2m", "\033[1;31m", "\033[1;33m", "\033[32m", "\033[36m"};
  if (!colour_ || style == Style::Plain || text.empty()) return std::string(text);
  return std::string(kCodes[static_cast<size_t>(style)]).append(text).append("\033[m");
}

std::string wrapped(std::string_view text, size_t indent, size_t width) {
  std::string lines;
  size_t column = indent;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    if (column > indent && column + 1 + word.size() > width) {
      lines.append("\n").append(indent, ' ');
      column = indent;
    } else if (column > indent) {
      lines += ' ';
      ++column;
    }
    lines += word;
    column += word.size();
  }
  return lines;
}

}  // namespace rdmatrace::base
