// The vocabulary of the tables: where a value lies in the traced process, and what it is.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tracer/format/schema.hpp"

namespace rdmatrace::api {

using format::Kind;
using format::ObjectKind;
using format::Privacy;

/// The 64-bit words that describe one call: its arguments as the registers held them, its result, how many events
/// of its object the program had not acknowledged, and the address of its decoded DevxCommand.
enum Word : uint8_t {
  kMaxArguments = 7,
  kResultWord = 7,
  kUnackedEventsWord,
  kUnackedCqEventsWord,
  kCommandWord,
  kWordCount
};
using Words = std::array<uint64_t, kWordCount>;

/// What a field's condition or count may look at. `self` is the struct that holds the field, known to be readable.
struct Scope {
  const void* self;
  const Words& words;
};
using Query = uint64_t (*)(const Scope&);

struct Constants {
  std::string_view names;  // Separated by commas.
  std::span<const int64_t> values;

  /// Calls visit(name, value) for each.
  template <class Visit>
  void each(const Visit& visit) const {
    std::string_view rest = names;
    for (const int64_t value : values) {
      const std::string_view written = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(written.size() + 1, rest.size()));
      visit(written.substr(written.find_last_of(": ") + 1), value);
    }
  }

  /// Empty if no constant has that value.
  [[nodiscard]] std::string_view name_of(int64_t wanted) const {
    std::string_view found;
    each([&](std::string_view name, int64_t value) { found = value == wanted ? name : found; });
    return found;
  }
};

/// What the recorder uses a parameter for, besides recording it.
enum class Role : uint8_t {
  None,
  // The attributes of the queue that the call makes, into which it writes the sizes that it granted.
  QpAttr,          // ibv_qp_init_attr
  ExtendedQpAttr,  // ibv_qp_init_attr_ex
  SrqAttr,         // ibv_srq_init_attr, with which ibv_srq_init_attr_ex begins
  WqAttr,          // ibv_wq_init_attr
  ExtendedCqAttr,  // ibv_cq_init_attr_ex
  // The memory that the call registers, whose mappings are evidence if it fails.
  RangeStart,
  RangeLength,
  Access,
  DmabufFd,
};

struct Struct;

struct Field {
  const char* name = nullptr;
  Kind kind = Kind::Uint;
  uint8_t flags = 0;  // format::FieldFlag
  uint8_t hops = 0;   // Pointers to follow from `offset` to the value, or to the array of values.
  ObjectKind object = ObjectKind::None;
  Role role = Role::None;
  Privacy privacy = Privacy::Secret;
  bool big_endian = false;
  bool even_on_failure = false;
  bool array_of_pointers = false;
  bool is_selector = false;  // Its value is the mask for the `bits` of later fields.
  bool is_private = false;   // Recorded only on request.
  uint16_t offset = 0;
  uint16_t skip = 0;  // Added after the last hop.
  uint16_t size = 0;  // Of one value; a string's longest.
  // The most that is recorded of a call's string or counted bytes. A call's inputs must fit beside those of its
  // callers in ThreadSlot::open_calls.
  uint16_t longest = 255;
  int16_t next = -1;  // The offset of the pointer that chains these structs.
  uint32_t bits = 0;  // If not 0, the field is present only when the mask has one of them.
  const Constants* constants = nullptr;
  const Struct* members = nullptr;
  Query condition = nullptr;
  Query count = nullptr;  // Of an array's values, or of Bytes.
  Query mask = nullptr;   // For the `bits` of `members`.

  template <class Change>
  [[nodiscard]] constexpr Field with(const Change& change) const {
    Field copy = *this;
    change(copy);
    return copy;
  }
  // clang-format off
  [[nodiscard]] constexpr Field as(Kind k) const { return with([&](Field& f) { f.kind = k; }); }
  [[nodiscard]] constexpr Field hex() const { return as(Kind::Hex); }
  [[nodiscard]] constexpr Field key() const { return as(Kind::Key); }
  [[nodiscard]] constexpr Field address() const { return as(Kind::Address); }
  [[nodiscard]] constexpr Field used_as(Role r) const { return with([&](Field& f) { f.role = r; }); }
  [[nodiscard]] constexpr Field redacted_as(Privacy p) const { return with([&](Field& f) { f.privacy = p; }); }
  /// It tells nothing of the user's data, keys or machines, so `pack --redact` keeps it.
  [[nodiscard]] constexpr Field as_public() const { return redacted_as(Privacy::Public); }
  [[nodiscard]] constexpr Field up_to(uint16_t bytes) const { return with([&](Field& f) { f.longest = bytes; }); }
  [[nodiscard]] constexpr Field named(const char* n) const { return with([&](Field& f) { f.name = n; }); }
  [[nodiscard]] constexpr Field one_of(const Constants& c) const { return with([&](Field& f) { f.kind = Kind::Enum, f.constants = &c; }); }
  [[nodiscard]] constexpr Field any_of(const Constants& c) const { return with([&](Field& f) { f.kind = Kind::Flags, f.constants = &c; }); }
  [[nodiscard]] constexpr Field swapped() const { return with([](Field& f) { f.big_endian = true; }); }
  [[nodiscard]] constexpr Field pointer() const { return with([](Field& f) { ++f.hops; }); }
  [[nodiscard]] constexpr Field plus(size_t bytes) const { return with([&](Field& f) { f.skip = bytes; }); }
  [[nodiscard]] constexpr Field selector() const { return with([](Field& f) { f.is_selector = true; }); }
  [[nodiscard]] constexpr Field masked(uint32_t b) const { return with([&](Field& f) { f.bits = b; }); }
  [[nodiscard]] constexpr Field selected_by(Query q) const { return with([&](Field& f) { f.mask = q; }); }
  [[nodiscard]] constexpr Field when(Query q) const { return with([&](Field& f) { f.condition = q; }); }
  [[nodiscard]] constexpr Field times(Query q) const { return with([&](Field& f) { f.count = q, f.flags |= format::kRepeated; }); }
  [[nodiscard]] constexpr Field pointers(Query q) const { return times(q).with([](Field& f) { f.array_of_pointers = true; }); }
  [[nodiscard]] constexpr Field chained(size_t at) const { return with([&](Field& f) { f.next = static_cast<int16_t>(at), f.flags |= format::kRepeated; }); }
  [[nodiscard]] constexpr Field private_bytes(Query q) const { return with([&](Field& f) { f.kind = Kind::Bytes, f.hops = 1, f.count = q, f.is_private = true; }); }
  [[nodiscard]] constexpr Field output() const { return with([](Field& f) { f.flags |= format::kOutput; }); }
  [[nodiscard]] constexpr Field always() const { return with([](Field& f) { f.even_on_failure = true; }); }
  /// Not a parameter: it describes what one of the call's Words points to, such as the QP that was made.
  [[nodiscard]] constexpr Field detail_of(size_t word) const { return with([&](Field& f) { f.flags |= format::kDetail, f.offset = word * 8; }); }
  // clang-format on
  [[nodiscard]] constexpr Field of(const Struct& table) const;
};

struct Struct {
  const char* name;
  size_t size;
  std::span<const Field> fields;
};

constexpr Field Field::of(const Struct& table) const {
  return with([&](Field& f) {
    f.hops += f.kind == Kind::Address ? 1 : 0;
    f.kind = Kind::Struct;
    f.size = table.size;
    f.members = &table;
  });
}

}  // namespace rdmatrace::api
