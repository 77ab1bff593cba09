// A streaming JSON writer. Its output is valid UTF-8 and holds no control character, whatever strings it is given.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "viewer/base/output.hpp"

namespace rdmatrace::base {

/// Each outermost value is followed by a newline.
class Json {
 public:
  explicit Json(Output& out);
  ~Json();

  void begin_object();
  void end_object();
  void begin_array();
  void end_array();
  Json& key(std::string_view name);

  void null();
  void value(bool truth);
  void value(double number);
  /// Bytes that are not UTF-8 become U+FFFD.
  void value(std::string_view text);
  void value(const char* text) { value(std::string_view(text)); }
  template <std::integral T>
  void value(T number) {
    std::signed_integral<T> ? integer(static_cast<int64_t>(number)) : natural(static_cast<uint64_t>(number));
  }
  template <class T>
  void value(const std::optional<T>& maybe) {
    maybe ? value(*maybe) : null();
  }
  /// `count` divided by ten to the power of `decimals`, exactly, as a double could not hold it.
  void decimal(int64_t count, unsigned decimals);

  template <class T>
  void field(std::string_view name, const T& content) {
    key(name).value(content);
  }
  template <class Body>
  void object(const Body& body) {
    begin_object();
    body();
    end_object();
  }
  template <class Body>
  void array(const Body& body) {
    begin_array();
    body();
    end_array();
  }

 private:
  struct Writer;
  void integer(int64_t number);
  void natural(uint64_t number);
  void pass_on();

  Output& out_;
  std::unique_ptr<Writer> writer_;
};

/// `count` divided by ten to the power of `decimals`, with that many decimals.
std::string decimal_text(int64_t count, unsigned decimals);

}  // namespace rdmatrace::base
