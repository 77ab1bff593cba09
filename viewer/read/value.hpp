// A view of encoded fields. It decodes on demand, and owns nothing.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "tracer/format/wire.hpp"
#include "viewer/read/field_name.hpp"
#include "viewer/read/schema.hpp"

namespace rdmatrace::read {

using Gid = std::array<uint8_t, 16>;

/// Asking an absent value, or one of another kind, gives an absent value, 0 or an empty string.
class Value {
 public:
  Value() = default;
  Value(const StructType& type, std::string_view bytes)
      : type_(&type), bytes_(bytes), present_(true), has_bytes_(true) {}
  Value(const Member& member, const format::WireField& wire)
      : member_(&member),
        type_(wire.has_bytes ? member.members : nullptr),
        bytes_(wire.bytes),
        number_(wire.number),
        present_(true),
        has_bytes_(wire.has_bytes) {}

  explicit operator bool() const { return present_; }
  /// Null for the outermost struct.
  [[nodiscard]] const Member* member() const { return member_; }
  [[nodiscard]] const StructType* type() const { return type_; }

  /// Whether this stands for a pointer that was NULL or unreadable, and is only its address(), not what it led to.
  [[nodiscard]] bool is_bare_pointer() const {
    return member_ != nullptr && has_bytes_ == format::is_numeric(member_->kind);
  }
  [[nodiscard]] uint64_t address() const { return number_; }

  /// Of any numeric kind; a negative one wraps.
  [[nodiscard]] uint64_t number() const {
    if (member_ == nullptr || !format::is_numeric(member_->kind)) return 0;
    const bool is_signed = member_->kind == Kind::Int || member_->kind == Kind::Enum;
    return is_signed ? static_cast<uint64_t>(format::unzigzag(number_)) : number_;
  }
  [[nodiscard]] int64_t integer() const { return static_cast<int64_t>(number()); }
  [[nodiscard]] std::optional<uint64_t> optional() const { return present_ ? std::optional(number()) : std::nullopt; }
  [[nodiscard]] ObjectId handle() const { return member_ != nullptr && member_->kind == Kind::Handle ? number_ : 0; }
  /// Untrusted: escape it before it is shown.
  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] Gid gid() const;

  /// The first field of that name.
  Value operator[](FieldName name) const;
  /// The parameter of that name, or else that member of the first parameter that is a struct.
  [[nodiscard]] Value parameter(FieldName name) const;
  /// The first field that is a struct and a parameter, whatever its name.
  [[nodiscard]] Value first_struct() const;

  /// Calls visit(Value) for each field, in the order written. The values of an array follow one another.
  template <class Visit>
  void each(const Visit& visit) const {
    if (type_ == nullptr) return;
    format::WireField wire;
    for (format::WireReader reader(bytes_); reader.next(wire);) {
      const bool is_known = wire.field < type_->members.size() && type_->members[wire.field].kind != Kind::Count;
      if (is_known) visit(Value(type_->members[wire.field], wire));
    }
  }
  template <class Visit>
  void each(FieldName name, const Visit& visit) const {
    each([&](const Value& value) {
      if (value.member()->name == name.text()) visit(value);
    });
  }

 private:
  const Member* member_ = nullptr;
  const StructType* type_ = nullptr;
  std::string_view bytes_;
  uint64_t number_ = 0;
  bool present_ = false;
  bool has_bytes_ = false;
};

/// A struct that outlives the event that it came from.
class KeptValue {
 public:
  KeptValue() = default;
  explicit KeptValue(const Value& value) : type_(value.type()), bytes_(value.bytes()) {}

  explicit operator bool() const { return type_ != nullptr; }
  [[nodiscard]] Value get() const { return type_ != nullptr ? Value(*type_, bytes_) : Value(); }
  Value operator[](FieldName name) const { return get()[name]; }

 private:
  const StructType* type_ = nullptr;
  std::string bytes_;
};

}  // namespace rdmatrace::read
