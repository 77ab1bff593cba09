// The vocabulary in which a trace describes its own calls, structs and constants. Values are only ever added.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rdmatrace::format {

enum class ObjectKind : uint8_t {
  None,
  Context,
  Pd,
  Mr,
  Mw,
  Cq,
  Qp,
  Srq,
  Ah,
  Channel,
  CmChannel,
  CmId,
  Wq,
  Dm,
  Td,
  Xrcd,
  Flow,
  FlowAction,
  IndTable,
  Counters,
  Dmah,
  Buf,
  CompCntr,
  DevxObj,  // What DEVX makes, unless it is a QP, a CQ, an SRQ or an MR.
  Umem,
  Uar,
  Count,
};

inline constexpr std::array<std::string_view, static_cast<size_t>(ObjectKind::Count)> kObjectNames = {
    "object",    "context",    "pd",   "mr",  "mw",        "cq",       "qp",   "srq",  "ah",
    "channel",   "cm_channel", "id",   "wq",  "dm",        "td",       "xrcd", "flow", "flow_action",
    "ind_table", "counters",   "dmah", "buf", "comp_cntr", "devx_obj", "umem", "uar"};

/// An object's id is its kind and its number within that kind, so qp#3 is one value. 0 is NULL.
///
/// The kinds below kFirstWideKind take the id's low five bits, which leaves the most numbers to the objects that
/// programs make by the million. Later kinds take the low eight bits, with bits 3 and 4 both set to tell them apart.
using ObjectId = uint32_t;
inline constexpr unsigned kFirstWideKind = 24;
inline constexpr unsigned kMaxObjectKinds = kFirstWideKind + 64;
static_assert(static_cast<unsigned>(ObjectKind::Count) <= kMaxObjectKinds);

constexpr unsigned kind_bits(ObjectKind kind) { return static_cast<unsigned>(kind) < kFirstWideKind ? 5 : 8; }
constexpr uint32_t largest_number(ObjectKind kind) { return UINT32_MAX >> kind_bits(kind); }

constexpr ObjectId object_id(ObjectKind kind, uint32_t number) {
  const auto index = static_cast<uint32_t>(kind);
  if (index < kFirstWideKind) return number << 5 | index;
  return number << 8 | (index - kFirstWideKind) / 8 << 5 | (kFirstWideKind + index % 8);
}
constexpr ObjectKind kind_of(ObjectId id) {
  const uint32_t low = id & 31;
  return static_cast<ObjectKind>(low < kFirstWideKind ? low : low + (id >> 5 & 7) * 8);
}
constexpr uint32_t number_of(ObjectId id) { return id >> kind_bits(kind_of(id)); }

/// How a field is stored and shown. Those before String are varints, the rest have a length.
/// A reader skips the fields of a kind that it does not know.
enum class Kind : uint8_t {
  Uint,
  Int,  // Zigzag-encoded.
  Hex,
  Address,  // In the traced process, or in its peer.
  Key,      // Grants access: an lkey, rkey, qkey or PSN. Also a GUID, which identifies a machine.
  Enum,     // Zigzag-encoded.
  Flags,
  Handle,  // An ObjectId.
  String,
  Bytes,
  Gid,
  SockAddr,  // A struct sockaddr of any family.
  Struct,
  Count,
};

/// Whether a value of this kind is a varint. A numeric kind that is added after Struct must be named here.
constexpr bool is_numeric(Kind kind) { return kind < Kind::String; }

/// What `pack --redact` does to a field. Enums, flags and handles are always kept, and addresses, keys, GIDs and
/// socket addresses always get pseudonyms. For the other kinds, this decides.
enum class Privacy : uint8_t {
  Secret,         // The default. A number is left out, bytes become zeros and a string gets a pseudonym.
  Public,         // Kept, but for any GUID or MAC address within a string.
  WrId,           // Gets a pseudonym if it looks like a pointer.
  Psn,            // A key of which a device uses only the low 24 bits.
  Path,           // Kept only if it is a device's node or a well-known library.
  Host,           // A host's name or address.
  Service,        // Kept if it is a port number.
  KernelRelease,  // Only the version numbers are kept.
  Variable,       // NAME=VALUE from the environment.
  CommandLine,    // The program gets a pseudonym, and its arguments are left out.
  NetDevice,      // The name of a network interface.
  Label,          // Gets a pseudonym made from the field's name, such as "job1".
  Count,
};

enum FieldFlag : uint8_t {
  kRepeated = 1U << 0,
  kOutput = 1U << 1,  // Read after the call.
  kDetail = 1U << 2,  // Not a parameter: it describes the result, or the object acted on.
};

enum class CallClass : uint8_t { Device, Memory, Queue, Post, Poll, Event, Cm, Vendor, Syscall, Fact, Count };

inline constexpr std::array<std::string_view, static_cast<size_t>(CallClass::Count)> kClassNames = {
    "device", "memory", "queue", "post", "poll", "event", "cm", "vendor", "syscall", "fact"};

/// How a call says that it failed.
enum class Convention : uint8_t {
  Void,
  Value,     // It cannot fail.
  Null,      // NULL, with errno.
  Errno,     // The error is the result.
  MinusOne,  // -1, with errno.
  Negative,  // A negative result: minus the error, or a code of the provider's.
  Code,      // A nonzero code of its own, usually with errno.
  AddrInfo,  // -1 with errno, or an EAI_* code.
  Count,
};

/// What a call means, beyond its arguments. A call may have any number of these.
enum Effect : uint32_t {
  kNoEffect = 0,
  kCreates = 1U << 0,
  kDestroys = 1U << 1,
  kModifies = 1U << 2,
  kBlocks = 1U << 3,            // It may sleep until the kernel or a peer answers.
  kFrequent = 1U << 4,          // It recurs with the traffic, and is kept as traffic.
  kWaitsForPeer = 1U << 5,      // Waiting for an event or a client is its purpose, so it may take any time.
  kTakesEvent = 1U << 6,        // It reads one event from a channel. EAGAIN only says that there was none.
  kListsDevices = 1U << 7,      // Its detail `devices` is the list.
  kReadsGid = 1U << 8,          // It reads from a port's GID table.
  kUsesPort = 1U << 9,          // Its failure may be due to the state of a port, or to its GID table.
  kBindsDevice = 1U << 10,      // It chooses the device of a CM id, whose `verbs` stays NULL if it fails.
  kExtended = 1U << 11,         // It returns an ibv_cq_ex or ibv_qp_ex, which has data-path functions of its own.
  kSetsQpState = 1U << 12,      // It may move its QP to another state.
  kHidesQueue = 1U << 13,       // The program may drive the queues that it names without any further call.
  kHidesRequests = 1U << 14,    // The program may add requests to its QP with calls that are not traced.
  kHidesQpState = 1U << 15,     // The state and attributes of its QP change in ways that the trace does not show.
  kHidesKeys = 1U << 16,        // After it, an lkey or rkey may be valid though no traced MR has it.
  kHidesObject = 1U << 17,      // It may make a queue that the program drives without any further call.
  kMakesDatagramQp = 1U << 18,  // Its QP of type IBV_QPT_DRIVER takes datagrams, whose completions name their sender.
  kSendsCommand = 1U << 19,     // It passes a command to mlx5 firmware, which its details decode.
};

/// The layout of a data-path call's record, and its part in a request. records.hpp has the structs.
enum class Shape : uint8_t {
  None,          // Not a data-path call: it has a CallRecord.
  SendChain,     // Post, then one Send per request.
  ReceiveChain,  // Post, then one Receive per request.
  Poll,          // Poll, then one Completion each.
  ExtendedPoll,  // Poll, then at most one Completion, which a CompletionExtra may follow.
  HeadOnly,      // Head alone.
  BatchStart,    // Head alone. It begins a batch of requests on its QP.
  BatchAbort,    // Head alone. It discards the batch.
  BatchPost,     // Post alone. It posts the batch, of `count` requests.
  Request,       // Head, then one Send without SGEs. It adds a request to the batch.
  UdAddress,     // Head, then a Destination. This and those below complete the batch's latest request.
  XrcSrqn,       // Head, then a Destination of which only `number` is used.
  InlineData,    // Head, then Sges without an lkey, to the end of the record.
  Sges,          // Head, then Sges to the end of the record.
  Count,
};

/// Field numbers of the schema, which is itself in the encoding of wire.hpp.
enum SchemaField : uint8_t { kSchemaEnum, kSchemaStruct, kSchemaCall, kSchemaLayout, kSchemaObject, kSchemaClass };
enum EnumField : uint8_t { kEnumName, kEnumValue };  // In pairs.
enum StructField : uint8_t { kStructName, kStructMember };
enum MemberField : uint8_t { kMemberName, kMemberKind, kMemberFlags, kMemberTable, kMemberPrivacy };
enum CallField : uint8_t {
  kCallName,
  kCallClass,
  kCallConvention,
  kCallEffects,
  kCallResultKind,
  kCallStruct,
  kCallShape,
  kCallMakes,
  kCallMakesInside,
};
enum LayoutField : uint8_t { kLayoutCountSize, kLayoutThreadSlotSize, kLayoutVerbSlots, kLayoutQueueSlotSize };

/// A reader refuses a schema beyond these limits. calls.cpp asserts that this build's tables are within them.
inline constexpr size_t kMaxSchemaBytes = 1 << 20;
inline constexpr size_t kMaxCalls = 4096;
inline constexpr size_t kMaxMembers = 256;
inline constexpr size_t kMaxConstants = 1024;
inline constexpr size_t kMaxNameLength = 80;
inline constexpr unsigned kMaxStructDepth = 12;

constexpr bool has_failed(Convention convention, int64_t result) {
  switch (convention) {
    case Convention::Null: return result == 0;
    case Convention::Errno:
    case Convention::Code:
    case Convention::AddrInfo: return result != 0;
    case Convention::MinusOne:
    case Convention::Negative: return result < 0;
    default: return false;
  }
}

/// The errno value that a failed call meant, or 0 if it gave none. Providers that return -errno, or -1 with errno,
/// where they should return errno, are read as they intend.
constexpr int error_of(Convention convention, int64_t result, int errno_after) {
  const bool in_result = convention == Convention::Errno || convention == Convention::Negative;
  if (convention >= Convention::Count || (convention == Convention::AddrInfo && result != -1)) return 0;
  const int64_t error = in_result && result != -1 ? result : errno_after;
  if (error < -4095 || error > 4095) return 0;
  return static_cast<int>(error < 0 ? -error : error);
}

}  // namespace rdmatrace::format
