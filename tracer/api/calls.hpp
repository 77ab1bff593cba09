// The table of calls. calls.def has its rows.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "tracer/api/field.hpp"
#include "tracer/format/records.hpp"

namespace rdmatrace::api {

enum class CallId : uint16_t {
#define ROW(id, ...) id,
#include "tracer/api/calls.def"
  Count
};
inline constexpr size_t kCallCount = static_cast<size_t>(CallId::Count);

constexpr CallId id_of(format::Verb verb) { return static_cast<CallId>(verb); }
#define VERB(name, verb, ...) static_assert(id_of(format::Verb::verb) == CallId::name, "VERB rows follow format::Verb");
#include "tracer/api/calls.def"

/// How a call reaches us.
enum class Catch : uint8_t { Verb, Export, ContextSlot, ExtendedSlot, DmSlot, Import, Never };

struct Hook {
  Catch how;
  const char* version = nullptr;  // Of an export's symbol.
  size_t offset = 0;              // Of a slot, in its table.
  const Struct* fact = nullptr;
};

struct Result {
  format::Convention convention;
  Kind kind;  // Int for a C int, whose register has junk in its high half.
  ObjectKind object = ObjectKind::None;
};

struct Call {
  const char* name;
  Hook hook;
  format::CallClass call_class;
  Result result;
  uint32_t effects;               // format::Effect
  format::Shape shape;            // None unless it is a format::Verb.
  ObjectKind makes;               // The object that it returns, as its result or through a parameter.
  ObjectKind makes_inside;        // The object that it makes for the CM id that it acts on.
  std::span<const Field> fields;  // Over the call's Words; a fact's are over its struct.

  [[nodiscard]] constexpr bool has(format::Effect effect) const { return (effects & effect) != 0; }

  /// The value of the parameter that has this role, if the call has one.
  [[nodiscard]] constexpr std::optional<uint64_t> argument(Role role, const Words& words) const {
    for (const Field& field : fields) {
      if (field.role == role) return words[field.offset / sizeof(uint64_t)];
    }
    return std::nullopt;
  }
};

extern const std::array<Call, kCallCount> kCalls;

inline const Call& call(CallId id) { return kCalls[static_cast<size_t>(id)]; }
inline CallId id_of(const Call& row) { return static_cast<CallId>(&row - kCalls.data()); }

/// The table of api::Evidence.
const Struct& evidence_struct();

/// A public function of rdma-core that has no row.
struct Untraced {
  std::string_view name;
  std::string_view reason;
};
std::span<const Untraced> untraced_calls();

/// Writes the tables as a trace carries them, and returns their size; 0 if `buffer` is too small.
size_t write_schema(std::span<std::byte> buffer);

}  // namespace rdmatrace::api
