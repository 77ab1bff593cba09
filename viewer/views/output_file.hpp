// A file that appears whole or not at all.
#pragma once

#include <sys/types.h>

#include <vector>

#include "viewer/base/output.hpp"

namespace rdmatrace::views {

class OutputFile : public base::Output {
 public:
  /// The default, since most of what is made from a trace holds its keys or its command line.
  static constexpr mode_t kPrivate = 0600;
  static constexpr mode_t kPublic = 0666;

  /// "-" is standard output; it, a pipe and a device are written directly. Throws InputError if `path` cannot be
  /// written, is one of `inputs`, or is any other trace. The umask applies to the group's and others' part of `mode`.
  OutputFile(const std::string& path, const std::vector<std::string>& inputs, mode_t mode = kPrivate);
  /// Leaves nothing behind unless commit() was called. Nor does a signal that ends the command.
  ~OutputFile();

  void commit();

 private:
  std::string path_;
  std::string temporary_;  // Empty when writing directly, and once committed.
};

}  // namespace rdmatrace::views
