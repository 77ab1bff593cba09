// The page without its data. The build makes these from the files in page/.
#pragma once

#include <string_view>

namespace rdmatrace::report {

extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace rdmatrace::report
