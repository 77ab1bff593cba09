#include "viewer/base/output.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "viewer/base/error.hpp"
#include "viewer/base/text.hpp"

namespace rdmatrace::base {

void Output::flush() {
  std::string pending;
  pending.swap(buffer_);
  for (std::string_view rest = pending; !rest.empty();) {
    const ssize_t written = ::write(fd_, rest.data(), rest.size());
    if (written >= 0) {
      rest.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd wanted{fd_, POLLOUT, 0};
      poll(&wanted, 1, -1);
    } else if (errno == EPIPE) {
      throw OutputClosed();
    } else if (errno != EINTR) {
      fail(errno);
    }
  }
  pending.clear();
  buffer_.swap(pending);
}

void Output::fail(int error) const {
  throw InputError("cannot write " + printable(name_) + ": " + std::strerror(error));
}

void say(const std::string& text) { std::fputs(("rdmatrace: " + printable(text) + "\n").c_str(), stderr); }

}  // namespace rdmatrace::base
