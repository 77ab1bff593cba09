#pragma once

#include <string>

namespace rdmatrace::views {

/// rdmatrace-rules(7) in roff, from the text that `explain` prints.
std::string rules_page();

}  // namespace rdmatrace::views
