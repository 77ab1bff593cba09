#include "tracer/record/evidence/encoder.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/objects.hpp"

namespace rdmatrace::record {
namespace {

using api::Field;
using format::Kind;

constexpr uint64_t kLongestArray = 256;
constexpr size_t kInfinibandAddressBytes = 48;

template <class T>
T load(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);  // NOLINT(bugprone-sizeof-expression)
  return value;
}

uint64_t load_number(const Field& field, const std::byte* at) {
  uint64_t value = 0;
  std::memcpy(&value, at, field.size);
  const unsigned unused_bits = 64 - 8 * field.size;
  if (field.big_endian) value = __builtin_bswap64(value) >> unused_bits;
  if (field.kind != Kind::Int && field.kind != Kind::Enum) return value;
  // Only an enum as wide as an int can be negative.
  if (field.kind == Kind::Enum && field.size < sizeof(int)) return format::zigzag(static_cast<int64_t>(value));
  return format::zigzag(static_cast<int64_t>(value << unused_bits) >> unused_bits);
}

}  // namespace

Encoder::Encoder(Thread& thread, std::span<std::byte> buffer, const api::Words& words, Pass pass)
    : thread_(thread),
      out_(buffer),
      words_(words),
      pass_(pass),
      good_page_(reinterpret_cast<uintptr_t>(&words) / kPageBytes) {}

void Encoder::encode(std::span<const Field> fields, const void* base) {
  members(fields, static_cast<const std::byte*>(base), 0, true);
}

bool Encoder::belongs_to_pass(const Field& field) const {
  const bool is_output = (field.flags & format::kOutput) != 0;
  if (pass_ == Pass::Fact) return true;
  if (pass_ == Pass::Inputs) return !is_output;
  return is_output && (pass_ == Pass::Outputs || field.even_on_failure);
}

void Encoder::members(std::span<const Field> fields, const std::byte* base, uint64_t mask, bool outermost) {
  const api::Scope scope{base, words_};
  for (unsigned index = 0; index < fields.size(); ++index) {
    const Field& field = fields[index];
    if (outermost && !belongs_to_pass(field)) continue;
    if (field.is_selector) mask = load_number(field, base + field.offset);
    if (field.bits != 0 && (mask & field.bits) == 0) continue;
    if (field.condition != nullptr && field.condition(scope) == 0) continue;
    if (field.is_private && !environment().settings.private_data) continue;
    member(index, field, scope);
  }
}

bool Encoder::can_read(const std::byte* at, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(at);
  if (first / kPageBytes == good_page_ && (first + size - 1) / kPageBytes == good_page_) return true;
  if (!is_readable(at, size)) return false;
  good_page_ = (first + size - 1) / kPageBytes;
  return true;
}

bool Encoder::can_read(unsigned index, const Field& field, const std::byte* at, size_t size) {
  if (can_read(at, size)) return true;
  if (format::is_numeric(field.kind)) {
    out_.bytes(index, nullptr, 0);
  } else {
    const auto address = reinterpret_cast<uintptr_t>(at);
    out_.number(index, address >= field.skip ? address - field.skip : address);
  }
  return false;
}

void Encoder::member(unsigned index, const Field& field, const api::Scope& scope) {
  const bool is_array = (field.flags & format::kRepeated) != 0 && field.next < 0;
  const uint64_t count = is_array ? field.count(scope) : 1;
  if (count == 0) return;
  const std::byte* at = static_cast<const std::byte*>(scope.self) + field.offset;
  for (unsigned hop = 0; hop < field.hops; ++hop) {
    if (hop != 0 && !can_read(index, field, at, sizeof(void*))) return;
    at = load<const std::byte*>(at);
  }
  at = reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(at) + field.skip);

  const size_t stride = field.array_of_pointers ? sizeof(void*) : field.size;
  for (uint64_t i = 0; i < count || (field.next >= 0 && at != nullptr); ++i) {
    cut_ = cut_ || i == kLongestArray;
    if (i == kLongestArray || out_.truncated()) return;
    const bool has_fixed_size = field.kind != Kind::String && field.kind != Kind::SockAddr && field.count == nullptr;
    const size_t needed = is_array || has_fixed_size ? stride : 1;
    if (field.hops != 0 && !can_read(index, field, at, needed)) return;
    const std::byte* item = field.array_of_pointers ? load<const std::byte*>(at) : at;
    if (!field.array_of_pointers || can_read(index, field, item, 1)) value(index, field, item, scope);
    at = field.next >= 0 ? load<const std::byte*>(at + field.next) : at + stride;
  }
}

void Encoder::value(unsigned index, const Field& field, const std::byte* at, const api::Scope& scope) {
  switch (field.kind) {
    case Kind::Handle:
      // The recorder's own structs may hold an id in place of a pointer.
      return out_.number(
          index, field.size == sizeof(ObjectId) ? load<ObjectId>(at) : handle(field.object, load<const void*>(at)));
    case Kind::String: return text(index, field, at);
    case Kind::SockAddr: return socket_address(index, at);
    case Kind::Gid:
    case Kind::Bytes: {
      const size_t size = field.count != nullptr ? std::min<uint64_t>(field.count(scope), field.longest) : field.size;
      cut_ = cut_ || (field.count != nullptr && size < field.count(scope));
      if (size == 0 || can_read(index, field, at, size)) out_.bytes(index, at, size);
      return;
    }
    case Kind::Struct:
      return out_.nested(
          index, [&] { members(field.members->fields, at, field.mask != nullptr ? field.mask(scope) : 0, false); });
    default: return out_.number(index, load_number(field, at));
  }
}

void Encoder::text(unsigned index, const Field& field, const std::byte* at) {
  const size_t longest = pass_ == Pass::Fact ? field.size : std::min<size_t>(field.size, field.longest);
  size_t size = 0;
  while (size < longest && can_read(at + size, 1) && at[size] != std::byte{0}) ++size;
  out_.bytes(index, at, size);
}

void Encoder::socket_address(unsigned index, const std::byte* at) {
  const sa_family_t family = can_read(at, sizeof(sa_family_t)) ? load<sa_family_t>(at) : AF_UNSPEC;
  sockaddr_storage copy{};
  size_t size = sizeof family;
  if (family == AF_INET) size = offsetof(sockaddr_in, sin_zero);
  if (family == AF_INET6) size = sizeof(sockaddr_in6);
  if (family == AF_IB) size = kInfinibandAddressBytes;
  if (!can_read(at, size)) return out_.number(index, reinterpret_cast<uintptr_t>(at));
  std::memcpy(&copy, at, size);
  out_.bytes(index, &copy, family == AF_INET ? sizeof(sockaddr_in) : size);
}

uint64_t Encoder::handle(ObjectKind kind, const void* address) {
  if (address == nullptr) return 0;
  // A pointer in an output may lead to an object that was destroyed long ago, which must not be adopted as a new one.
  const bool may_adopt = pass_ == Pass::Inputs || pass_ == Pass::Fact || kind == ObjectKind::Context;
  const Object* object = may_adopt ? find_or_adopt(thread_, kind, address) : find_object(thread_, kind, address);
  return object != nullptr ? load_relaxed(object->id) : format::object_id(kind, 0);
}

}  // namespace rdmatrace::record
