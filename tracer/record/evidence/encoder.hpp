// Writes what the tables describe, reading it from the program's memory.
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
    OutputsOfFailure,  // Only those that are good even then.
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
  /// If not, writes the pointer itself in place of the value.
  bool can_read(unsigned index, const api::Field& field, const std::byte* at, size_t size);
  bool can_read(const std::byte* at, size_t size);

  Thread& thread_;
  format::WireWriter out_;
  const api::Words& words_;
  Pass pass_;
  uintptr_t good_page_;
  bool cut_ = false;
};

}  // namespace rdmatrace::record
