#pragma once

#include <stdexcept>

namespace rdmatrace {

/// Bad usage or unreadable input. Its text is one line that names the cause, and the command exits with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rdmatrace
