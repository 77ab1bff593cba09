// Encodes a call's arguments, or a fact, by the field tables of tracer/api. It reads them from the program's memory.
#pragma once

#include "tracer/api/field.hpp"
#include "tracer/format/wire.hpp"

namespace rdmatrace::record {

struct Thread;

class Encoder {
 public:
  enum class Pass {
    Inputs,
    Outputs,
    OutputsOfFailure,  // Only the outputs that a call sets even when it fails.
    Fact,              // Every field of a struct of our own.
  };

  Encoder(Thread& thread, std::span<std::byte> buffer, const api::Words& words, Pass pass);

  /// `base` is the call's Words, or the fact.
  void encode(std::span<const api::Field> fields, const void* base);

  [[nodiscard]] size_t size() const { return out_.size(); }
  [[nodiscard]] bool truncated() const { return out_.truncated() || cut_; }

 private:
  void members(std::span<const api::Field> fields, const std::byte* base, uint64_t mask, bool outermost);
  [[nodiscard]] bool belongs_to_pass(const api::Field& field) const;
  void member(unsigned index, const api::Field& field, const api::Scope& scope);
  void value(unsigned index, const api::Field& field, const std::byte* at, const api::Scope& scope);
  void text(unsigned index, const api::Field& field, const std::byte* at);
  void socket_address(unsigned index, const std::byte* at);
  uint64_t handle(format::ObjectKind kind, const void* address);
  /// If the memory cannot be read, this writes the pointer itself in place of the value.
  bool can_read(unsigned index, const api::Field& field, const std::byte* at, size_t size);
  bool can_read(const std::byte* at, size_t size);

  Thread& thread_;
  format::WireWriter out_;
  const api::Words& words_;
  Pass pass_;
  uintptr_t good_page_;  // The page that was last found readable.
  bool cut_ = false;     // An array was longer than we record.
};

}  // namespace rdmatrace::record
