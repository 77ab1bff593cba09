#include "tracer/record/runtime/output.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <clocale>
#include <csignal>
#include <cstring>

#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::record {
namespace {

RDMATRACE_PER_PROCESS std::array<std::atomic<size_t>, 16> warning_hashes{};

bool is_new_warning(std::string_view message) {
  const size_t hash = std::hash<std::string_view>{}(message) | 1;
  for (std::atomic<size_t>& entry : warning_hashes) {
    size_t known = 0;
    if (entry.compare_exchange_strong(known, hash, std::memory_order_relaxed)) return true;
    if (known == hash) break;
  }
  return false;
}

/// Signals are blocked here, so one that the write raises can be taken back before the program sees it.
void write_quietly(int fd, std::string_view line) {
  pollfd ready = {fd, POLLOUT, 0};
  // poll() refuses when the limit on descriptors is 0.
  if (poll(&ready, 1, 0) == 0) return;
  sigset_t pending_before;
  sigpending(&pending_before);
  if (write(fd, line.data(), line.size()) >= 0 || (errno != EPIPE && errno != EFBIG)) return;
  const int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
  if (sigismember(&pending_before, raised) != 0) return;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, raised);
  const timespec no_wait{};
  sigtimedwait(&only, nullptr, &no_wait);
}

}  // namespace

void warn(std::string_view message) {
  if (may_make_system_calls() && is_new_warning(message)) say(message);
}

void say(std::string_view message) {
  std::string line = std::string("rdmatrace: ").append(message);
  std::replace_if(
      line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  write_to_stream(STDERR_FILENO, line + '\n');
}

std::string error_text(int error) {
  // The C locale is built in: asking for it allocates nothing, and reads no catalogue.
  return strerror_l(error, newlocale(LC_ALL_MASK, "C", nullptr));
}

void write_to_stream(int fd, std::string_view line) {
  if (!may_make_system_calls()) return;
  on_private_stack([&] {
    const StreamIdentity& at_start = fd == STDOUT_FILENO ? environment().standard_output : environment().standard_error;
    if (at_start.is_open && identify_stream(fd) == at_start) write_quietly(fd, line);
  });
}

void append_to_file(const std::string& path, std::string_view line) {
  with_spare_descriptors([&] {
    // Anyone may plant a link in a shared folder. The links of /proc are the kernel's, and containers log to
    // /proc/1/fd/1.
    const int follow = path.starts_with("/proc/") || path.starts_with("/dev/fd/") ? 0 : O_NOFOLLOW;
    constexpr int kFlags = O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    const int fd = open(path.c_str(), kFlags | follow, environment().settings.mode);
    if (fd < 0) return warn("cannot log to " + path + ": " + (errno == ELOOP ? "it is a link" : error_text(errno)));
    write_quietly(fd, line);
    close(fd);
  });
}

void send_to_syslog(std::string_view line) {
  // Not syslog(3), whose connection and settings belong to the program.
  with_spare_descriptors([&] {
    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const sockaddr_un daemon = {AF_UNIX, "/dev/log"};
    const auto* address = reinterpret_cast<const sockaddr*>(&daemon);
    if (sendto(fd, line.data(), line.size(), MSG_NOSIGNAL, address, sizeof daemon) < 0 && errno != EAGAIN) {
      warn("cannot log to syslog: " + error_text(errno));
    }
    if (fd >= 0) close(fd);
  });
}

}  // namespace rdmatrace::record
