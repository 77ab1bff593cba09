// The helper functions that the rows of calls.def use, and the table that is built from those rows.
#include "tracer/api/calls.hpp"

#include <rdma/rdma_user_ioctl_cmds.h>

#include "tracer/api/cm_structs.hpp"
#include "tracer/api/devx_structs.hpp"
#include "tracer/api/fact_structs.hpp"

namespace rdmatrace::api {
namespace {

using enum format::ObjectKind;
using enum format::Effect;
using format::Convention;

// How a call is caught.

constexpr Hook caught_by(Catch how) { return {.how = how}; }
constexpr Hook exported(const char* version) { return {.how = Catch::Export, .version = version}; }
constexpr Hook fact(const Struct& table) { return {.how = Catch::Never, .fact = &table}; }
template <class Table>
constexpr Hook in_slot(size_t offset) {
  if (std::is_same_v<Table, ibv_context>) return {.how = Catch::ContextSlot, .offset = offset};
  return {.how = std::is_same_v<Table, ibv_dm> ? Catch::DmSlot : Catch::ExtendedSlot, .offset = offset};
}

// What it returns.

constexpr Result nothing() { return {Convention::Void, Kind::Int}; }
constexpr Result value(Kind kind) { return {Convention::Value, kind}; }
constexpr Result pointer() { return {Convention::Null, Kind::Address}; }
constexpr Result makes(ObjectKind kind) { return {Convention::Null, Kind::Handle, kind}; }
constexpr Result error_code() { return {Convention::Errno, Kind::Int}; }
constexpr Result minus_one() { return {Convention::MinusOne, Kind::Int}; }
constexpr Result negative() { return {Convention::Negative, Kind::Int}; }
constexpr Result own_code() { return {Convention::Code, Kind::Int}; }
constexpr Result addrinfo_code() { return {Convention::AddrInfo, Kind::Int}; }

// What it means: format::Effects and the words below, joined with `|`.

struct Meaning {
  uint32_t effects = kNoEffect;
  ObjectKind makes_inside = None;
  format::Shape shape = format::Shape::None;

  /// Implicit, since most rows give only effects.
  constexpr Meaning(uint32_t bits, ObjectKind inside = None) : effects(bits), makes_inside(inside) {}
};

constexpr Meaning makes_inside(ObjectKind kind) { return {kNoEffect, kind}; }
constexpr Meaning operator|(uint32_t effects, Meaning meaning) {
  meaning.effects |= effects;
  return meaning;
}
constexpr Meaning data_path(format::Shape shape) {
  Meaning meaning(kFrequent);
  meaning.shape = shape;
  return meaning;
}

// Its parameters.

constexpr Field u8(const char* name) { return field<uint8_t>(name); }
constexpr Field u16(const char* name) { return field<uint16_t>(name); }
constexpr Field u32(const char* name) { return field<uint32_t>(name); }
constexpr Field u64(const char* name) { return field<uint64_t>(name); }
constexpr Field i32(const char* name) { return field<int32_t>(name); }
constexpr Field address(const char* name) { return field<void*>(name); }
constexpr Field text(const char* name) { return field<const char*>(name); }
constexpr Field socket_address(const char* name) { return field<sockaddr*>(name); }
constexpr Field flags(const char* name, const Constants& names) { return u32(name).any_of(names); }
constexpr Field access() { return flags("access", kAccess).used_as(Role::Access); }
constexpr Field dmabuf_fd() { return i32("fd").as_public().used_as(Role::DmabufFd); }
constexpr Field in(const char* name, const Struct& table) { return address(name).of(table); }
constexpr Field out(Field target) { return target.pointer().output(); }
constexpr Field range_start(const char* name) { return address(name).used_as(Role::RangeStart); }
constexpr Field range_length(const char* name) { return u64(name).as_public().used_as(Role::RangeLength); }
constexpr Field device() { return text("device").as_public().plus(offsetof(ibv_device, name)); }
constexpr Field addrinfo_list(const char* name) {
  return in(name, kAddrInfo).chained(offsetof(rdma_addrinfo, ai_next));
}

/// The attributes of the queue that the call makes. A struct that the recorder cannot read sizes from does not compile.
constexpr Field queue_attr(const char* name, const Struct& table) {
  constexpr std::pair<std::string_view, Role> kRoles[] = {
      {"ibv_qp_init_attr", Role::QpAttr},   {"ibv_qp_init_attr_ex", Role::ExtendedQpAttr},
      {"ibv_srq_init_attr", Role::SrqAttr}, {"ibv_srq_init_attr_ex", Role::SrqAttr},
      {"ibv_wq_init_attr", Role::WqAttr},   {"ibv_cq_init_attr_ex", Role::ExtendedCqAttr}};
  size_t index = 0;
  while (kRoles[index].first != table.name) ++index;
  return in(name, table).used_as(kRoles[index].second);
}

constexpr Field handle(ObjectKind kind) {
  const char* name = format::kObjectNames[static_cast<size_t>(kind)].data();
  return address(name).as(Kind::Handle).with([&](Field& f) { f.object = kind; });
}
constexpr Field cm_channel() { return handle(CmChannel).named("channel"); }

constexpr Field bytes(const char* name, Query count) {
  return address(name).as(Kind::Bytes).pointer().with([&](Field& f) { f.count = count; });
}
constexpr Field private_data() {
  return address("private_data").private_bytes([](const Scope& scope) { return scope.words[2] & 0xff; });
}

RDMATRACE_STRUCT(kIoctlHeader, ib_uverbs_ioctl_hdr, PUBLIC(object_id), PUBLIC(method_id));
uint64_t is_verbs_ioctl(const Scope& scope) { return static_cast<uint32_t>(scope.words[1]) == RDMA_VERBS_IOCTL; }

// Details: what is recorded about the objects that its parameters and its result point to.

constexpr const Struct* description(ObjectKind kind) {
  // clang-format off
  switch (kind) {
    case Context: return &kContextObject;
    case Mr: return &kMrObject;
    case Mw: return &kMwObject;
    case Cq: return &kCqObject;
    case Qp: return &kQpObject;
    case Srq: return &kSrqObject;
    case Wq: return &kWqObject;
    case Channel: return &kChannelObject;
    case CmChannel: return &kCmChannelObject;
    case CmId: return &kCmIdObject;
    case Umem: return &kUmemObject;
    case Uar: return &kUarObject;
    default: return nullptr;
  }
  // clang-format on
}

constexpr Field described(ObjectKind kind, size_t word) {
  return in("object", *description(kind)).output().detail_of(word);
}
constexpr Field id_after() { return described(CmId, 0).always(); }
constexpr Field granted_cap(size_t word) {
  return in("granted", kQpCap).plus(offsetof(ibv_qp_init_attr, cap)).output().detail_of(word);
}
constexpr Field granted_attr(size_t word) {
  return in("granted", kSrqAttr).plus(offsetof(ibv_srq_init_attr, attr)).output().detail_of(word);
}

/// struct mlx5dv_obj is pairs of pointers, in the order of the bits of obj_type.
constexpr Field mlx5_object(ObjectKind kind, unsigned bit) {
  return handle(kind).pointer().plus(2 * sizeof(void*) * bit).masked(1U << bit).detail_of(0);
}

/// The details of a firmware command come from the DevxCommand that the recorder has decoded.
const DevxCommand& decoded(const Scope& scope) {
  return *reinterpret_cast<const DevxCommand*>(scope.words[kCommandWord]);
}
constexpr Field of_command(Field detail, size_t offset) { return detail.plus(offset).detail_of(kCommandWord); }
#define IF_COMMAND(condition) when([](const Scope& scope) -> uint64_t { return decoded(scope).condition; })

/// All the fields of a call that sends a command, but for the object that it is sent to.
constexpr Field kCommandFields[] = {
    u16("opcode").as_public().pointer().hex().swapped(),
    u64("inlen").as_public(),
    address("out"),
    u64("outlen").as_public(),
    of_command(u16("command").pointer().one_of(kDevxOpcode), offsetof(DevxCommand, opcode)).IF_COMMAND(is_known),
    of_command(u16("op_mod").pointer().as_public().hex(), offsetof(DevxCommand, op_mod)).IF_COMMAND(op_mod),
    of_command(in("attr", kQpAttr), offsetof(DevxCommand, attr))
        .selected_by([](const Scope& scope) -> uint64_t { return decoded(scope).attr_mask; })
        .IF_COMMAND(attr_mask),
    of_command(flags("access_mask", kAccess).pointer(), offsetof(DevxCommand, access_mask))
        .IF_COMMAND(sets_some_rights()),
    of_command(in("object", kDevxObject), offsetof(DevxCommand, object))
        .output()
        .always()
        .IF_COMMAND(object.kind != None),
    of_command(in("reply", kDevxReply), offsetof(DevxCommand, reply)).output().always().IF_COMMAND(reply.is_decoded()),
};
#undef IF_COMMAND

template <size_t Index>
constexpr Field unacked(const char* name) {
  return u64(name).as_public().when(argument<Index>).detail_of(Index);
}

/// A row's fields: its parameters in the order of their registers, then the details that all rows like it have.
struct Fields {
  std::array<Field, 12> all{};
  size_t count = 0;
};

constexpr Fields fields_of(Result result, Meaning meaning, std::initializer_list<Field> given) {
  Fields fields;
  const auto add = [&](Field f) {
    if ((f.flags & format::kDetail) == 0) f.offset = fields.count * sizeof(uint64_t);
    fields.all[fields.count++] = f;
  };
  std::ranges::for_each(given, add);
  if ((meaning.effects & kSendsCommand) != 0) std::ranges::for_each(kCommandFields, add);
  if (description(result.object) != nullptr) fields.all[fields.count++] = described(result.object, kResultWord);
  if ((meaning.effects & kDestroys) != 0) {
    fields.all[fields.count++] = unacked<kUnackedEventsWord>("unacked_events");
    if (fields.all[0].object == Cq) fields.all[fields.count++] = unacked<kUnackedCqEventsWord>("unacked_cq_events");
  }
  return fields;
}

/// Keeps only the fields in use, since every pointer in them costs the loader a relocation.
template <const Fields& Row>
constexpr auto trimmed() {
  std::array<Field, Row.count> fields{};
  for (size_t i = 0; i < Row.count; ++i) fields[i] = Row.all[i];
  return fields;
}

#define ROW(id, name, hook, call_class, result, meaning, ...)            \
  constexpr Fields kAll##id = fields_of(result, meaning, {__VA_ARGS__}); \
  constexpr auto kFields##id = trimmed<kAll##id>();
#include "tracer/api/calls.def"

/// The kind of object that a call returns, as its result or through a parameter.
constexpr ObjectKind made_by(Result result, Meaning meaning, std::span<const Field> fields) {
  if (result.object != None || (meaning.effects & kCreates) == 0) return result.object;
  for (const Field& field : fields) {
    if (field.kind == Kind::Handle && field.flags == format::kOutput) return field.object;
  }
  return None;
}

constexpr Call row(const char* name, Hook hook, format::CallClass call_class, Result result, Meaning meaning,
                   std::span<const Field> fields) {
  return {.name = name,
          .hook = hook,
          .call_class = call_class,
          .result = result,
          .effects = meaning.effects | (call_class == format::CallClass::Cm ? kUsesPort : kNoEffect),
          .shape = meaning.shape,
          .makes = made_by(result, meaning, fields),
          .makes_inside = meaning.makes_inside,
          .fields = hook.how == Catch::Never ? hook.fact->fields : fields};
}

// The limits of the format.

constexpr bool is_within_limits(std::span<const Field> fields, unsigned depth = 1) {
  const auto fits = [&](const Field& field) {
    return std::string_view(field.name).size() <= format::kMaxNameLength &&
           ((field.kind != Kind::Enum && field.kind != Kind::Flags) ||
            field.constants->values.size() <= format::kMaxConstants) &&
           (field.kind != Kind::Struct || is_within_limits(field.members->fields, depth + 1));
  };
  return depth <= format::kMaxStructDepth && fields.size() <= format::kMaxMembers && std::ranges::all_of(fields, fits);
}

}  // namespace

constexpr std::array<Call, kCallCount> kCalls = {
#define ROW(id, name, hook, call_class, result, meaning, ...) \
  row(name, hook, format::CallClass::call_class, result, meaning, kFields##id),
#include "tracer/api/calls.def"
};

static_assert(std::ranges::count(kCalls, Catch::Verb, [](const Call& call) { return call.hook.how; }) ==
                  static_cast<int>(format::Verb::Count),
              "every format::Verb has a VERB row");

static_assert(kCallCount <= format::kMaxCalls && is_within_limits(kEvidence.fields));
static_assert(std::ranges::all_of(kCalls, [](const Call& call) {
  return std::string_view(call.name).size() <= format::kMaxNameLength && is_within_limits(call.fields);
}));

const Struct& evidence_struct() { return kEvidence; }

}  // namespace rdmatrace::api
