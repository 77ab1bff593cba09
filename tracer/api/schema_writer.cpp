// Writes the tables into a trace, so that it can be read without them.
#include <algorithm>
#include <vector>

#include "tracer/api/calls.hpp"
#include "tracer/format/layout.hpp"
#include "tracer/format/wire.hpp"

namespace rdmatrace::api {
namespace {

/// A table is written before any that refers to it, so a reader needs no guard against cycles.
class SchemaWriter {
 public:
  explicit SchemaWriter(format::WireWriter& out) : out_(out) {}

  void write_call(const Call& row) {
    const size_t fields = write_struct("", row.fields);
    out_.nested(format::kSchemaCall, [&] {
      out_.text(format::kCallName, row.name);
      out_.number(format::kCallClass, static_cast<uint64_t>(row.call_class));
      out_.number(format::kCallConvention, static_cast<uint64_t>(row.result.convention));
      unless_zero(format::kCallEffects, row.effects);
      out_.number(format::kCallResultKind, static_cast<uint64_t>(row.result.kind));
      out_.number(format::kCallStruct, fields);
      unless_zero(format::kCallShape, row.shape);
      unless_zero(format::kCallMakes, row.makes);
      unless_zero(format::kCallMakesInside, row.makes_inside);
    });
  }

  void write_layout() {
    out_.nested(format::kSchemaLayout, [&] {
      out_.number(format::kLayoutCountSize, sizeof(format::CallCount));
      out_.number(format::kLayoutThreadSlotSize, sizeof(format::ThreadSlot));
      out_.number(format::kLayoutVerbSlots, format::kVerbSlots);
      out_.number(format::kLayoutQueueSlotSize, sizeof(format::QueueSlot));
    });
    for (const std::string_view name : format::kObjectNames) out_.text(format::kSchemaObject, name);
    for (const std::string_view name : format::kClassNames) out_.text(format::kSchemaClass, name);
  }

  size_t write_struct(std::string_view name, std::span<const Field> fields) {
    const auto known = std::find(structs_.begin(), structs_.end(), fields.empty() ? nullptr : fields.data());
    if (known != structs_.end()) return known - structs_.begin();
    std::vector<size_t> tables;
    for (const Field& field : fields) tables.push_back(write_table_of(field));
    out_.nested(format::kSchemaStruct, [&] {
      if (!name.empty()) out_.text(format::kStructName, name);
      for (size_t i = 0; i < fields.size(); ++i) write_member(fields[i], tables[i]);
    });
    structs_.push_back(fields.empty() ? nullptr : fields.data());
    return structs_.size() - 1;
  }

 private:
  /// A reader takes a number that is absent for 0.
  template <class Number>
  void unless_zero(unsigned field, Number value) {
    if (value != Number{}) out_.number(field, static_cast<uint64_t>(value));
  }

  size_t write_table_of(const Field& field) {
    if (field.members != nullptr) return write_struct("", field.members->fields);
    return field.constants != nullptr ? write_enum(*field.constants) : 0;
  }

  size_t write_enum(const Constants& constants) {
    const auto known = std::find(enums_.begin(), enums_.end(), &constants);
    if (known != enums_.end()) return known - enums_.begin();
    out_.nested(format::kSchemaEnum, [&] {
      constants.each([&](std::string_view name, int64_t value) {
        out_.text(format::kEnumName, name);
        out_.number(format::kEnumValue, format::zigzag(value));
      });
    });
    enums_.push_back(&constants);
    return enums_.size() - 1;
  }

  void write_member(const Field& field, size_t table) {
    out_.nested(format::kStructMember, [&] {
      out_.text(format::kMemberName, field.name);
      unless_zero(format::kMemberKind, field.kind);
      unless_zero(format::kMemberFlags, field.flags);
      unless_zero(format::kMemberTable, table);
      unless_zero(format::kMemberPrivacy, field.privacy);
    });
  }

  format::WireWriter& out_;
  std::vector<const Constants*> enums_;
  std::vector<const Field*> structs_;
};

}  // namespace

size_t write_schema(std::span<std::byte> buffer) {
  format::WireWriter out(buffer);
  SchemaWriter writer(out);
  writer.write_layout();
  writer.write_struct("evidence", evidence_struct().fields);
  for (const Call& row : kCalls) writer.write_call(row);
  return out.truncated() ? 0 : out.size();
}

}  // namespace rdmatrace::api
