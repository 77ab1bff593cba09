// Reading the small files of /proc and /sys, with no allocation and no stdio.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <span>
#include <string_view>

namespace rdmatrace::format {

/// The start of the file, without a final newline and followed by a NUL. Empty if it cannot be read.
inline std::string_view read_small_file(const char* path, std::span<char> buffer) {
  size_t size = 0;
  const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
  if (fd >= 0) {
    for (ssize_t got = 0; (got = read(fd, &buffer[size], buffer.size() - 1 - size)) > 0;) size += got;
    close(fd);
  }
  if (size != 0 && buffer[size - 1] == '\n') --size;
  buffer[size] = '\0';
  return {buffer.data(), size};
}

}  // namespace rdmatrace::format
