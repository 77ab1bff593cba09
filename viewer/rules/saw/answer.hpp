#pragma once

#include <string>
#include <string_view>

namespace rdmatrace::rules {

/// Where a message that the user saw came from.
struct Answer {
  std::string question;
  std::string value;  // What the message was taken to mean, such as "ENOSPC". Empty if nothing.
  std::string answer;
  bool found = false;
  bool is_cause = false;
  std::string_view rule;  // The id of the finding that it belongs to, if any.
};

}  // namespace rdmatrace::rules
