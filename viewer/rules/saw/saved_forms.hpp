// Undoes what log collectors, pagers and web pages do to the lines that a program printed.
#pragma once

#include <string>
#include <string_view>

namespace rdmatrace::rules::saw {

/// What the program printed, from one line of a saved log: the message of a JSON record, without HTML, and with the
/// control characters that were spelled out. It may be several lines, with LF between them.
std::string as_printed(std::string_view saved);

}  // namespace rdmatrace::rules::saw
