// The tables that a trace carries, checked and linked.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "tracer/api/calls.hpp"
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

struct Member {
  std::string name;
  Kind kind = Kind::Uint;
  uint8_t flags = 0;                    // format::FieldFlag
  const EnumType* constants = nullptr;  // Set for Kind::Enum and Kind::Flags.
  const StructType* members = nullptr;  // Set for Kind::Struct.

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

/// Every name in it is an identifier, so it needs no escaping.
class Schema {
 public:
  static constexpr size_t kMaxBytes = 1 << 20;
  static constexpr size_t kMaxCalls = 4096;
  static constexpr size_t kMaxMembers = 256;
  static constexpr unsigned kMaxDepth = 12;

  /// Traces with the same tables share one Schema. Throws InputError.
  static std::shared_ptr<const Schema> load(const std::string& bytes);
  /// The tables of this build.
  static const Schema& own();

  explicit Schema(std::string_view bytes);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  /// The first are the Verbs, in their order.
  [[nodiscard]] const std::vector<CallType>& calls() const { return calls_; }
  [[nodiscard]] const StructType& evidence() const { return *evidence_; }

 private:
  void add_enum(std::string_view bytes);
  void add_struct(std::string_view bytes);
  void add_call(std::string_view bytes);
  [[nodiscard]] Member parse_member(std::string_view bytes) const;

  std::deque<EnumType> enums_;
  std::deque<StructType> structs_;
  std::vector<CallType> calls_;
  const StructType* evidence_ = nullptr;
};

}  // namespace rdmatrace::read
