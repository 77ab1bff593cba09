#pragma once

#include <string>
#include <vector>

namespace rdmatrace::commands {

/// For `run`: prints the errors among the findings of these traces on stderr, and nothing if there are none.
void print_errors_found(const std::vector<std::string>& paths);

}  // namespace rdmatrace::commands
