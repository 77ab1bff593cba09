// Standard output or standard error, with colour and a pager when a person is reading.
#pragma once

#include <sys/types.h>

#include "viewer/base/output.hpp"

namespace rdmatrace::base {

enum class Style { Plain, Bold, Faint, Error, Warning, Good, Accent };

class Terminal : public Output {
 public:
  enum class Stream { Paged, Unpaged, Stderr };

  /// The pager is $PAGER, or else less. From now on a closed pipe throws OutputClosed instead of raising SIGPIPE.
  explicit Terminal(Stream stream = Stream::Paged);
  ~Terminal();

  /// Flushes, and waits until the pager is closed. Call it last: the destructor reports no error.
  void finish();

  /// `text` in that style; unchanged off a terminal, or when NO_COLOR is set.
  [[nodiscard]] std::string paint(Style style, std::string_view text) const;
  [[nodiscard]] bool is_interactive() const { return interactive_; }
  [[nodiscard]] bool is_file() const;
  /// In columns; 80 off a terminal.
  [[nodiscard]] unsigned width() const { return width_; }

 private:
  void start_pager();
  void close_pager();

  bool interactive_;
  bool colour_ = false;
  unsigned width_ = 80;
  pid_t pager_ = -1;
};

/// Breaks `text` at spaces, for a cursor that is at column `indent`, and indents each further line as far.
std::string wrapped(std::string_view text, size_t indent, size_t width);

}  // namespace rdmatrace::base
