// The words of RDMA that findings use, other than the constants of terms.hpp.
#pragma once

#include <span>
#include <string_view>

namespace rdmatrace::glossary {

struct Entry {
  std::string_view names;  // Separated by ", ". The first is the usual one.
  std::string_view meaning;
  std::string_view advice = {};
};

std::span<const Entry> concepts();
std::span<const Entry> attributes();
std::span<const Entry> device_limits();
std::span<const Entry> flags();
std::span<const Entry> counters();
std::span<const Entry> settings();

}  // namespace rdmatrace::glossary
