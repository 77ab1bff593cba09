// Help with a mistyped word.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rdmatrace::commands {

std::string lower_case(std::string_view text);

/// " (did you mean A or B?)" with the closest of `known`, or nothing if none is close.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace rdmatrace::commands
