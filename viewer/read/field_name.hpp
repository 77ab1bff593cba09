// The name of a field, checked at compile time where it is written as a literal.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>

namespace rdmatrace::read {

#if __has_include("field_names.inc")
/// The name of every field in the tables of tracer/api, in sorted order. list_field_names.cpp writes the file.
inline constexpr std::string_view kFieldNames[] = {
#include "field_names.inc"
};

constexpr bool is_field_name(std::string_view name) {
  size_t first = 0;
  for (size_t end = std::size(kFieldNames); end - first > 1;) {
    const size_t middle = (first + end) / 2;
    (kFieldNames[middle] <= name ? first : end) = middle;
  }
  return kFieldNames[first] == name;
}
#else
// A cross build with no emulator cannot run the program that lists the names.
constexpr bool is_field_name(std::string_view) { return true; }
#endif

/// Never defined: a call to it is the compiler's message about a misspelt name.
void no_table_has_a_field_of_this_name();

/// Looking up a field that does not exist gives an absent value, so a misspelt name would silently read as 0.
class FieldName {
 public:
  template <size_t Size>
  consteval FieldName(const char (&literal)[Size]) : text_(literal, Size - 1) {
    if (!is_field_name(text_)) no_table_has_a_field_of_this_name();
  }
  /// For a name that is known only at run time, such as one taken from a table.
  template <std::convertible_to<std::string_view> Text>
  constexpr FieldName(const Text& text, std::enable_if_t<!std::is_array_v<Text>>* = nullptr) : text_(text) {}

  [[nodiscard]] constexpr std::string_view text() const { return text_; }

 private:
  std::string_view text_;
};

}  // namespace rdmatrace::read
