// Writes the encoding of wire.hpp to a string that grows, which the recorder's writer may not do.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rdmatrace::describe {

class WireBuilder {
 public:
  void number(uint64_t field, uint64_t value) {
    put(bytes_, field << 1);
    put(bytes_, value);
  }

  void text(uint64_t field, std::string_view value) {
    put(bytes_, field << 1 | 1);
    put(bytes_, value.size());
    bytes_ += value;
  }

  /// Writes the fields that `body` writes as one field.
  template <class Body>
  void nested(uint64_t field, const Body& body) {
    put(bytes_, field << 1 | 1);
    const size_t start = bytes_.size();
    body();
    std::string length;
    put(length, bytes_.size() - start);
    bytes_.insert(start, length);
  }

  void clear() { bytes_.clear(); }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  static void put(std::string& out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
    out += static_cast<char>(value);
  }

  std::string bytes_;
};

}  // namespace rdmatrace::describe
