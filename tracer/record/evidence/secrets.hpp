// Tells which of a process's variables and arguments must stay out of its trace.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rdmatrace::record {

/// Whether the text has a word such as key, token or password, or a URL with a login.
bool may_hold_a_secret(std::string_view entry);

/// The words of a command line, each followed by a NUL, with *** in place of what may be a secret.
std::vector<std::string> arguments_without_secrets(std::string_view command_line);

}  // namespace rdmatrace::record
