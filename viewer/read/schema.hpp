// The tables that a trace carries, checked and linked.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "tracer/api/calls.hpp"
#include "tracer/format/layout.hpp"
#include "tracer/format/schema.hpp"

namespace rdmatrace::read {

using api::CallId;
using format::Kind;
using format::ObjectId;
using format::ObjectKind;
using format::Shape;

struct EnumType {
  struct Constant {
    std::string name;
    int64_t value;
  };
  std::vector<Constant> constants;
};

struct StructType;

/// In this and in CallType, a kind, class, convention or shape that this viewer does not know is its enum's Count.
struct Member {
  std::string name;
  Kind kind = Kind::Uint;
  uint8_t flags = 0;                    // format::FieldFlag
  const EnumType* constants = nullptr;  // Set for Kind::Enum and Kind::Flags.
  const StructType* members = nullptr;  // Set for Kind::Struct.
  format::Privacy privacy = format::Privacy::Secret;

  [[nodiscard]] bool has(format::FieldFlag flag) const { return (flags & flag) != 0; }
};

struct StructType {
  std::vector<Member> members;
  unsigned depth = 1;
};

struct CallType {
  std::string name;           // Two calls may share one: ibv_query_port is both inline and exported.
  CallId id = CallId::Count;  // Count if this viewer does not know the call.
  format::CallClass call_class = format::CallClass::Fact;
  std::string class_name;
  format::Convention convention = format::Convention::Void;
  uint32_t effects = 0;                        // format::Effect
  Shape shape = Shape::None;                   // None unless it is a data-path call.
  ObjectKind makes = ObjectKind::None;         // The object that it returns, as its result or through a parameter.
  ObjectKind makes_inside = ObjectKind::None;  // The object that it makes for a CM id, as rdma_create_qp does.
  Kind result_kind = Kind::Int;
  const StructType* fields = nullptr;

  [[nodiscard]] bool has(format::Effect effect) const { return (effects & effect) != 0; }
  /// The kind of object that its result is. None if it returns no object, or does so through a parameter.
  [[nodiscard]] ObjectKind returns() const { return result_kind == Kind::Handle ? makes : ObjectKind::None; }
  [[nodiscard]] bool is_fact() const { return call_class == format::CallClass::Fact; }
  [[nodiscard]] bool is_syscall() const { return call_class == format::CallClass::Syscall; }
};

/// The sizes in bytes of the entries of a trace's fixed tables, which may differ from this build's.
struct Layout {
  size_t count_size = 0;
  size_t thread_slot_size = 0;
  size_t verb_slots = 0;  // The number of counters in a thread slot.
  size_t queue_slot_size = 0;

  /// Where the open calls begin in a thread slot. They take the rest of it.
  [[nodiscard]] size_t open_calls_offset() const { return offsetof(format::ThreadSlot, calls) + 8 * verb_slots; }
};

/// "qp", "mr" and so on. A kind that is newer than this viewer has the name that a trace gave it.
std::string_view name_of(ObjectKind kind);

/// Every name in it is an identifier, so it needs no escaping.
class Schema {
 public:
  static constexpr size_t kMaxBytes = format::kMaxSchemaBytes;

  /// Traces with the same tables share one Schema. Throws InputError.
  static std::shared_ptr<const Schema> load(const std::string& bytes, uint32_t version);
  /// The tables of this build.
  static const Schema& own();

  Schema(std::string_view bytes, uint32_t version);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  /// A record names its call by an index into these, which need not be the call's CallId.
  [[nodiscard]] const std::vector<CallType>& calls() const { return calls_; }
  [[nodiscard]] const StructType& evidence() const { return *evidence_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }

 private:
  void read_layout(std::string_view bytes);
  void add_enum(std::string_view bytes);
  void add_struct(std::string_view bytes);
  void add_call(std::string_view bytes);
  [[nodiscard]] Member parse_member(std::string_view bytes) const;

  std::deque<EnumType> enums_;
  std::deque<StructType> structs_;
  std::vector<CallType> calls_;
  std::vector<std::string> class_names_;
  const StructType* evidence_ = nullptr;
  Layout layout_;
};

}  // namespace rdmatrace::read
