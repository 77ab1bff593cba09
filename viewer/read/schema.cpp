#include "viewer/read/schema.hpp"

#include <algorithm>
#include <cctype>

#include "tracer/format/wire.hpp"
#include "viewer/base/error.hpp"

namespace rdmatrace::read {
namespace {

using format::WireField;
using format::WireReader;

void require(bool holds, const char* what) {
  if (!holds) throw InputError(std::string("its table of calls is damaged: ") + what);
}

std::string identifier(std::string_view text) {
  const auto plain = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_' || c == '@'); };
  require(!text.empty() && text.size() <= 80 && std::all_of(text.begin(), text.end(), plain),
          "a name is not an identifier");
  return std::string(text);
}

template <class Enum>
Enum up_to(uint64_t number, Enum last) {
  require(number <= static_cast<uint64_t>(last), "a kind is unknown");
  return static_cast<Enum>(number);
}

CallId id_named(std::string_view name) {
  const auto* row =
      std::find_if(api::kCalls.begin(), api::kCalls.end(), [&](const api::Call& c) { return c.name == name; });
  return static_cast<CallId>(row - api::kCalls.begin());
}

}  // namespace

std::shared_ptr<const Schema> Schema::load(const std::string& bytes) {
  static std::string latest_bytes;
  static std::shared_ptr<const Schema> latest;
  if (!latest || bytes != latest_bytes) {
    latest = std::make_shared<const Schema>(bytes);
    latest_bytes = bytes;
  }
  return latest;
}

const Schema& Schema::own() {
  static const Schema schema = [] {
    std::vector<std::byte> buffer(kMaxBytes);
    return Schema({reinterpret_cast<const char*>(buffer.data()), api::write_schema(buffer)});
  }();
  return schema;
}

Schema::Schema(std::string_view bytes) {
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kSchemaEnum) add_enum(item.bytes);
    if (item.field == format::kSchemaStruct) add_struct(item.bytes);
    if (item.field == format::kSchemaCall) add_call(item.bytes);
  }
  require(evidence_ != nullptr && calls_.size() >= static_cast<size_t>(format::Verb::Count), "it is incomplete");
  for (size_t verb = 0; verb < static_cast<size_t>(format::Verb::Count); ++verb) {
    require(calls_[verb].id == static_cast<CallId>(verb), "the data-path calls are out of order");
  }
}

void Schema::add_enum(std::string_view bytes) {
  auto& constants = enums_.emplace_back().constants;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kEnumName) constants.push_back({identifier(item.bytes), 0});
    if (item.field == format::kEnumValue && !constants.empty()) constants.back().value = format::unzigzag(item.number);
    require(constants.size() <= kMaxMembers, "an enum has more than 256 constants");
  }
}

Member Schema::parse_member(std::string_view bytes) const {
  Member member;
  uint64_t table = 0;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kMemberName) member.name = identifier(item.bytes);
    if (item.field == format::kMemberKind) member.kind = up_to(item.number, Kind::Struct);
    if (item.field == format::kMemberFlags) member.flags = item.number;
    if (item.field == format::kMemberTable) table = item.number;
  }
  require(!member.name.empty(), "a member has no name");
  if (member.kind == Kind::Struct) {
    require(table < structs_.size(), "a struct is used before it is defined");
    member.members = &structs_[table];
  } else if (member.kind == Kind::Enum || member.kind == Kind::Flags) {
    require(table < enums_.size(), "an enum is used before it is defined");
    member.constants = &enums_[table];
  }
  return member;
}

void Schema::add_struct(std::string_view bytes) {
  StructType type;
  bool is_evidence = false;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kStructName) is_evidence = item.bytes == "evidence";
    if (item.field != format::kStructMember) continue;
    const Member& member = type.members.emplace_back(parse_member(item.bytes));
    if (member.members != nullptr) type.depth = std::max(type.depth, member.members->depth + 1);
    require(type.members.size() <= kMaxMembers, "a struct has more than 256 members");
    require(type.depth <= kMaxDepth, "structs nest more than 12 deep");
  }
  structs_.push_back(std::move(type));
  if (is_evidence) evidence_ = &structs_.back();
}

void Schema::add_call(std::string_view bytes) {
  require(calls_.size() < kMaxCalls, "it has more than 4096 calls");
  CallType& call = calls_.emplace_back();
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kCallName) call.name = identifier(item.bytes);
    if (item.field == format::kCallClass) call.call_class = up_to(item.number, format::CallClass::Fact);
    if (item.field == format::kCallConvention) call.convention = up_to(item.number, format::Convention::AddrInfo);
    if (item.field == format::kCallEffects) call.effects = item.number;
    if (item.field == format::kCallResultKind) call.result_kind = up_to(item.number, Kind::Handle);
    if (item.field == format::kCallStruct && item.number < structs_.size()) call.fields = &structs_[item.number];
  }
  require(!call.name.empty() && call.fields != nullptr, "a call is incomplete");
  call.id = id_named(call.name);
  if (call.id == CallId::Count) return;
  // This build may know more about a call than the one that recorded it.
  const api::Call& row = api::call(call.id);
  call.effects |= row.effects;
  call.shape = row.shape;
  call.makes = row.makes;
  call.makes_inside = row.makes_inside;
}

}  // namespace rdmatrace::read
