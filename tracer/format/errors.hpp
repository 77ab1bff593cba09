// Names of errno values, which are the same on every architecture that we support.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rdmatrace::format {

/// "ENOMEM", or "errno 4000" for a number that has no name.
std::string errno_name(int error);

std::optional<int> errno_number(std::string_view name);

}  // namespace rdmatrace::format
