#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdmatrace::base {

/// "0-1, 3", from numbers in any order. Beyond `most` ranges it ends as in "0-1, 3 and 40 more".
std::string ranges_text(std::vector<int> numbers, size_t most = SIZE_MAX);

}  // namespace rdmatrace::base
