// Buffered writing to a descriptor, with every error reported.
#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace rdmatrace::base {

/// The reader of a pipe or a pager has left. That is no error: the command ends quietly.
class OutputClosed : public std::exception {};

/// The destructor does not flush. Writing throws OutputClosed, or InputError for any other failure.
class Output {
 public:
  /// `name` is for error messages. The descriptor stays the caller's.
  Output(int fd, std::string name) : fd_(fd), name_(std::move(name)) {}
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  void write(std::string_view text) {
    buffer_ += text;
    if (buffer_.size() >= kBufferSize) flush();
  }
  void line(std::string_view text = {}) {
    buffer_ += text;
    write("\n");
  }
  void flush();

 protected:
  [[noreturn]] void fail(int error) const;

  int fd_;

 private:
  static constexpr size_t kBufferSize = 64 << 10;

  std::string name_;
  std::string buffer_;
};

/// Writes "rdmatrace: TEXT" to stderr, as one line.
void say(const std::string& text);

}  // namespace rdmatrace::base
