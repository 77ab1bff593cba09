#include "viewer/read/value.hpp"

#include <algorithm>

namespace rdmatrace::read {
namespace {

template <class Match>
Value find(const StructType* type, std::string_view bytes, const Match& match) {
  if (type == nullptr) return {};
  const auto member = std::find_if(type->members.begin(), type->members.end(), match);
  if (member == type->members.end() || member->kind == Kind::Count) return {};
  format::WireField wire;
  for (format::WireReader reader(bytes); reader.next(wire);) {
    if (wire.field == static_cast<uint64_t>(member - type->members.begin())) return {*member, wire};
  }
  return {};
}

}  // namespace

Value Value::operator[](FieldName name) const {
  return find(type_, bytes_, [&](const Member& member) { return member.name == name.text(); });
}

Value Value::parameter(FieldName name) const {
  const Value direct = (*this)[name];
  return direct ? direct : first_struct()[name];
}

Value Value::first_struct() const {
  return find(type_, bytes_,
              [](const Member& member) { return member.kind == Kind::Struct && !member.has(format::kDetail); });
}

Gid Value::gid() const {
  Gid gid{};
  std::copy_n(bytes_.begin(), std::min(bytes_.size(), gid.size()), gid.begin());
  return gid;
}

}  // namespace rdmatrace::read
