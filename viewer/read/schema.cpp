#include "viewer/read/schema.hpp"

#include <algorithm>
#include <cctype>
#include <mutex>

#include "tracer/format/wire.hpp"
#include "viewer/base/error.hpp"
#include "viewer/read/version_1.hpp"

namespace rdmatrace::read {
namespace {

using format::WireField;
using format::WireReader;

void require(bool holds, const char* what) {
  if (!holds) throw InputError(std::string("its table of calls is damaged: ") + what);
}

std::string identifier(std::string_view text) {
  const auto plain = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_' || c == '@'); };
  require(!text.empty() && text.size() <= format::kMaxNameLength && std::all_of(text.begin(), text.end(), plain),
          "a name is not an identifier");
  return std::string(text);
}

template <class Enum>
Enum known_or_count(uint64_t number) {
  return static_cast<Enum>(std::min(number, static_cast<uint64_t>(Enum::Count)));
}

ObjectKind object_kind(uint64_t number) {
  return number < format::kMaxObjectKinds ? static_cast<ObjectKind>(number) : ObjectKind::None;
}

/// Kinds are only ever added, so a number means the same in every trace, and an id can be named without its trace.
/// A name is set once and then never changes.
std::array<std::string, format::kMaxObjectKinds> newer_object_names;
std::mutex newer_object_names_mutex;

void learn_object_name(size_t kind, std::string name) {
  require(kind < format::kMaxObjectKinds, "it has more than 88 kinds of object");
  const std::lock_guard lock(newer_object_names_mutex);
  if (newer_object_names[kind].empty()) newer_object_names[kind] = std::move(name);
}

CallId id_named(std::string_view name) {
  const auto* row =
      std::find_if(api::kCalls.begin(), api::kCalls.end(), [&](const api::Call& c) { return c.name == name; });
  return static_cast<CallId>(row - api::kCalls.begin());
}

}  // namespace

std::string_view name_of(ObjectKind kind) {
  const auto index = static_cast<size_t>(kind);
  if (kind < ObjectKind::Count) return format::kObjectNames[index];
  const std::lock_guard lock(newer_object_names_mutex);
  const bool is_named = index < newer_object_names.size() && !newer_object_names[index].empty();
  return is_named ? newer_object_names[index] : format::kObjectNames[0];
}

std::shared_ptr<const Schema> Schema::load(const std::string& bytes, uint32_t version) {
  thread_local std::string latest_bytes;
  thread_local uint32_t latest_version = 0;
  thread_local std::shared_ptr<const Schema> latest;
  if (!latest || version != latest_version || bytes != latest_bytes) {
    latest = std::make_shared<const Schema>(bytes, version);
    latest_bytes = bytes;
    latest_version = version;
  }
  return latest;
}

const Schema& Schema::own() {
  static const Schema schema = [] {
    std::vector<std::byte> buffer(kMaxBytes);
    return Schema({reinterpret_cast<const char*>(buffer.data()), api::write_schema(buffer)}, format::kVersion);
  }();
  return schema;
}

Schema::Schema(std::string_view bytes, uint32_t version) {
  size_t object_kinds = 0;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kSchemaEnum) add_enum(item.bytes);
    if (item.field == format::kSchemaStruct) add_struct(item.bytes);
    if (item.field == format::kSchemaCall) add_call(item.bytes);
    if (item.field == format::kSchemaLayout) read_layout(item.bytes);
    if (item.field == format::kSchemaObject) learn_object_name(object_kinds++, identifier(item.bytes));
    if (item.field == format::kSchemaClass) class_names_.push_back(identifier(item.bytes));
  }
  if (version == 1) {
    layout_ = version_1::kLayout;
    for (StructType& type : structs_) version_1::set_privacy(type);
    for (size_t index = 0; index < calls_.size(); ++index) calls_[index].shape = version_1::shape_of(index);
  }
  require(evidence_ != nullptr && !calls_.empty() && layout_.count_size != 0, "it is incomplete");
}

void Schema::read_layout(std::string_view bytes) {
  constexpr size_t kLargestCount = 256;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kLayoutCountSize) layout_.count_size = item.number;
    if (item.field == format::kLayoutThreadSlotSize) layout_.thread_slot_size = item.number;
    if (item.field == format::kLayoutVerbSlots) layout_.verb_slots = item.number;
    if (item.field == format::kLayoutQueueSlotSize) layout_.queue_slot_size = item.number;
  }
  // The tables only grow, so none is smaller than in version 1.
  const auto within = [](size_t size, size_t least, size_t most) { return size >= least && size <= most; };
  require(within(layout_.count_size, version_1::kLayout.count_size, kLargestCount) &&
              layout_.verb_slots <= format::kMaxVerbs &&
              within(layout_.thread_slot_size, layout_.open_calls_offset(), format::kLargestChunk) &&
              within(layout_.queue_slot_size, version_1::kLayout.queue_slot_size, format::kLargestChunk),
          "the size of a table's entries is impossible");
}

void Schema::add_enum(std::string_view bytes) {
  auto& constants = enums_.emplace_back().constants;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kEnumName) constants.push_back({identifier(item.bytes), 0});
    if (item.field == format::kEnumValue && !constants.empty()) constants.back().value = format::unzigzag(item.number);
    require(constants.size() <= format::kMaxConstants, "an enum has more than 1024 constants");
  }
}

Member Schema::parse_member(std::string_view bytes) const {
  Member member;
  uint64_t table = 0;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kMemberName) member.name = identifier(item.bytes);
    if (item.field == format::kMemberKind) member.kind = known_or_count<Kind>(item.number);
    if (item.field == format::kMemberPrivacy) member.privacy = known_or_count<format::Privacy>(item.number);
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
    require(type.members.size() <= format::kMaxMembers, "a struct has more than 256 members");
    require(type.depth <= format::kMaxStructDepth, "structs nest more than 12 deep");
  }
  structs_.push_back(std::move(type));
  if (is_evidence) evidence_ = &structs_.back();
}

void Schema::add_call(std::string_view bytes) {
  require(calls_.size() < format::kMaxCalls, "it has more than 4096 calls");
  CallType& call = calls_.emplace_back();
  uint64_t class_index = 0;
  WireField item;
  for (WireReader reader(bytes); reader.next(item);) {
    if (item.field == format::kCallName) call.name = identifier(item.bytes);
    if (item.field == format::kCallClass) class_index = item.number;
    if (item.field == format::kCallConvention) call.convention = known_or_count<format::Convention>(item.number);
    if (item.field == format::kCallEffects) call.effects = item.number;
    if (item.field == format::kCallResultKind) call.result_kind = known_or_count<Kind>(item.number);
    if (item.field == format::kCallShape) call.shape = known_or_count<Shape>(item.number);
    if (item.field == format::kCallMakes) call.makes = object_kind(item.number);
    if (item.field == format::kCallMakesInside) call.makes_inside = object_kind(item.number);
    if (item.field == format::kCallStruct && item.number < structs_.size()) call.fields = &structs_[item.number];
  }
  require(!call.name.empty() && call.fields != nullptr, "a call is incomplete");
  call.call_class = known_or_count<format::CallClass>(class_index);
  if (class_index < format::kClassNames.size()) {
    call.class_name = format::kClassNames[class_index];
  } else {
    call.class_name = class_index < class_names_.size() ? class_names_[class_index] : "unknown";
  }
  call.id = id_named(call.name);
  if (call.id == CallId::Count) return;
  // This build may know more about a call than the one that recorded it.
  const api::Call& row = api::call(call.id);
  call.effects |= row.effects;
  call.makes = row.makes;
  call.makes_inside = row.makes_inside;
}

}  // namespace rdmatrace::read
