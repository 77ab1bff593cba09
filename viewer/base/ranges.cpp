#include "viewer/base/ranges.hpp"

#include <algorithm>

namespace rdmatrace::base {

std::string ranges_text(std::vector<int> numbers, size_t most) {
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::string text;
  for (size_t first = 0, ranges = 0; first < numbers.size(); ++ranges) {
    if (ranges == most) return text + " and " + std::to_string(numbers.size() - first) + " more";
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    text += (first == 0 ? "" : ", ") + std::to_string(numbers[first]);
    if (last != first) text += "-" + std::to_string(numbers[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace rdmatrace::base
