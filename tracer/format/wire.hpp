// The encoding of arguments, facts and the schema: a run of fields, each a varint tag (the field's number times two,
// plus one if a length follows) and then a varint or that many bytes. An array repeats its field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace rdmatrace::format {

constexpr uint64_t zigzag(int64_t value) {
  return static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63);
}
constexpr int64_t unzigzag(uint64_t value) { return static_cast<int64_t>(value >> 1 ^ (0 - (value & 1))); }

/// Writes into a fixed buffer. Once a field does not fit, it and all later ones are left out, and what was written
/// is still well-formed.
class WireWriter {
 public:
  explicit WireWriter(std::span<std::byte> buffer) : buffer_(buffer) {}

  void number(unsigned field, uint64_t value) {
    if (!has_room(kLongestTag + kLongestVarint)) return;
    put(field << 1);
    put(value);
  }

  void bytes(unsigned field, const void* data, size_t size) {
    if (!has_room(kLongestTag + kLongestVarint + size)) return;
    put(field << 1 | 1);
    put(size);
    if (size != 0) std::memcpy(&buffer_[size_], data, size);
    size_ += size;
  }

  void text(unsigned field, std::string_view value) { bytes(field, value.data(), value.size()); }

  /// Writes the fields that `body` writes as one field. Of 16 KiB or more it does not fit, and is left empty.
  template <class Body>
  void nested(unsigned field, const Body& body) {
    if (!has_room(kLongestTag + 2)) return;
    put(field << 1 | 1);
    const size_t start = size_ += 2;
    body();
    if (size_ - start > kLongestNested) {
      size_ = start;
      truncated_ = true;
    }
    const size_t length = size_ - start;
    buffer_[start - 2] = static_cast<std::byte>(length | 0x80);
    buffer_[start - 1] = static_cast<std::byte>(length >> 7);
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool truncated() const { return truncated_; }

 private:
  static constexpr size_t kLongestTag = 2;
  static constexpr size_t kLongestVarint = 10;
  static constexpr size_t kLongestNested = (1 << 14) - 1;  // What a varint of two bytes holds.

  bool has_room(size_t size) {
    truncated_ = truncated_ || size > buffer_.size() - size_;
    return !truncated_;
  }

  void put(uint64_t value) {
    for (; value >= 0x80; value >>= 7) buffer_[size_++] = static_cast<std::byte>(value | 0x80);
    buffer_[size_++] = static_cast<std::byte>(value);
  }

  std::span<std::byte> buffer_;
  size_t size_ = 0;
  bool truncated_ = false;
};

struct WireField {
  uint64_t field = 0;
  bool has_bytes = false;
  uint64_t number = 0;
  std::string_view bytes;
};

/// Reads untrusted bytes, and stops at the first field that is malformed.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  bool next(WireField& out) {
    uint64_t tag = 0;
    is_at_end_ = rest_.empty();
    if (!get(tag) || !get(out.number)) return false;
    out.field = tag >> 1;
    out.has_bytes = (tag & 1) != 0;
    out.bytes = {};
    if (!out.has_bytes) return true;
    if (out.number > rest_.size()) return false;
    out.bytes = rest_.substr(0, out.number);
    rest_.remove_prefix(out.number);
    out.number = 0;
    return true;
  }

  /// After next() has failed: whether that was for lack of bytes, and not at a malformed field.
  [[nodiscard]] bool is_at_end() const { return is_at_end_; }

 private:
  bool get(uint64_t& value) {
    value = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return true;
    }
    return false;
  }

  std::string_view rest_;
  bool is_at_end_ = false;
};

}  // namespace rdmatrace::format
