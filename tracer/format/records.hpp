// The records inside control, archive and traffic chunks. Each starts with its size and type, and is a multiple of
// four bytes long.
#pragma once

#include <array>
#include <cstdint>

namespace rdmatrace::format {

/// The data-path calls, which have records of their own. They are also the schema's first calls, in this order.
/// Their order says nothing about their records: each one's row in calls.def gives its Shape.
/// The first eight, and the usual ibv_wr_* calls after them, each share a cache line in a table by Verb.
enum class Verb : uint8_t {
  PostSend,
  PostRecv,
  PostSrqRecv,
  PostWqRecv,
  PollCq,
  StartPoll,
  NextPoll,
  EndPoll,
  WrStart,
  WrComplete,
  WrSetSge,
  WrSetInlineData,
  WrRdmaRead,
  WrRdmaWrite,
  WrRdmaWriteImm,
  WrSend,
  WrAbort,
  WrAtomicCmpSwp,
  WrAtomicFetchAdd,
  WrAtomicWrite,
  WrBindMw,
  WrFlush,
  WrLocalInv,
  WrSendImm,
  WrSendInv,
  WrSendTso,
  WrSetUdAddr,
  WrSetXrcSrqn,
  WrSetInlineDataList,
  WrSetSgeList,
  Count,
};

/// A reader skips the types between kTimeRecord and kFirstVerbRecord, which are free for later use.
enum RecordType : uint8_t {
  kBaseRecord = 1,
  kCallRecord = 2,
  kResultRecord = 3,
  kBuiltRecord = 4,
  kTimeRecord = 5,
  kFirstVerbRecord = 32,  // Plus the index of the call in the schema, which is its Verb.
};
inline constexpr unsigned kMaxVerbs = 256 - kFirstVerbRecord;
static_assert(static_cast<unsigned>(Verb::Count) <= kMaxVerbs);

enum RecordFlag : uint8_t {
  kReturned = 1U << 0,
  kFailed = 1U << 1,
  kInjected = 1U << 2,
  kTruncated = 1U << 3,   // Some of the arguments did not fit.
  kContinued = 1U << 4,   // More of the previous record's call, which was too long for one chunk.
  kAbandoned = 1U << 5,   // The thread left the call by cancellation, an exception or longjmp.
  kUntimed = kAbandoned,  // The same bit in a Head: the clock was not read, and `ticks` repeats its last reading.
  kDatagram = 1U << 6,    // The Sends of this record that are not RDMA or atomic requests name their destination.
  kEndsPoll = kDatagram,  // The same bit in an extended poll: ibv_end_poll came next, and has no record.
  kDelayed = 1U << 7,     // An injection rule held the call up. Polls do not say so.
};

#pragma pack(push, 4)

/// Any call but a Verb, or a fact. `args_size` bytes of the call's fields follow, then `evidence_size` bytes of
/// the struct named "evidence", both in the encoding of wire.hpp.
struct CallRecord {
  uint16_t size;
  uint8_t type;
  uint8_t flags;
  uint16_t call;  // An index into the schema's calls.
  uint16_t depth;
  uint32_t tid;
  uint32_t object;  // What the call made, or else what it acted on.
  uint64_t serial;  // Numbers the control records, so that one archived twice is read once. 0 in traffic.
  uint64_t start_ticks;
  uint64_t end_ticks;
  uint64_t site;  // The return address.
  int64_t result;
  int32_t errno_before;
  int32_t errno_after;
  uint16_t args_size;
  uint16_t evidence_size;
};
static_assert(sizeof(CallRecord) == 68);

/// Opens each traffic chunk, and recurs whenever the thread changes or a Head's offsets would overflow.
struct BaseRecord {
  uint16_t size;
  uint8_t type;
  uint8_t flags;
  uint32_t tid;
  uint64_t ticks;
  uint64_t site;
};

/// Ends a flood. The untimed calls just before it were made at some time up to this, and a failed one at this time.
struct TimeRecord {
  uint16_t size;
  uint8_t type;
  uint8_t flags;
  uint64_t ticks;
};

/// Starts the record of a Verb. Polls are stamped after the call, and posts before it or, in a flood, after it. The
/// builder calls after WrStart, and EndPoll, repeat the time of the record before.
struct Head {
  uint16_t size;
  uint8_t type;
  uint8_t flags;
  uint32_t object;
  uint32_t ticks;  // Both are added to the latest BaseRecord's.
  uint32_t site;
};

/// The three positions are the low halves of the queue's counters before this record's first request.
struct Post {
  Head head;
  uint32_t position;
  uint32_t signalled;
  uint32_t messages;
  uint32_t count;
};

struct Sge {
  uint64_t addr;
  uint32_t length;
  uint32_t lkey;
};

/// In Send::send_flags: a SendExtra follows, before the SGEs.
inline constexpr uint8_t kHasExtra = 0x80;

struct Send {
  uint64_t wr_id;
  uint64_t remote;    // remote_addr; on a datagram QP, the AH's id, with remote_qpn in the high half.
  uint32_t key;       // rkey, or remote_qkey.
  uint32_t imm_data;  // As given, so big-endian; or invalidate_rkey.
  uint8_t opcode;     // 255 stands for any larger value.
  uint8_t send_flags;
  uint16_t sge_count;  // Sges that follow.
};
static_assert(sizeof(Send) == 28);

/// The operands that only atomics, binds, TSO, flushes and XRC have.
struct SendExtra {
  uint64_t first;   // compare_add; a bind's or flush's length; hdr_sz.
  uint64_t second;  // swap; a bind's MW id, with the MR's in the high half; mss; a flush's type, level above it.
  uint32_t access;  // A bind's mw_access_flags.
  uint32_t remote_srqn;
  int32_t num_sge;  // As the program gave it, which may be more than the QP allows and than were recorded.
};

/// The ibv_wr_* calls of one request, which fill it in as they are made.
struct BuiltRecord {
  enum Step : uint8_t { kStart, kRequest, kBuffer, kPost, kSteps };

  Post post;  // All but its head's object, time and site are kPost's alone.
  /// The type that each step's own record would have, or 0 if that call was not made. It is stored after the step's
  /// other members, which until then may hold anything.
  std::array<uint8_t, kSteps> types;
  uint32_t post_site;  // As in a Head. The other steps all have the site of the first.
  Send send;
  Sge sge;
};
static_assert(sizeof(BuiltRecord) == 84);

/// The type of a Verb's record.
constexpr uint8_t type_of(Verb verb) { return kFirstVerbRecord + static_cast<uint8_t>(verb); }

struct Receive {
  uint64_t wr_id;
  int16_t num_sge;  // As given, saturated.
  uint16_t sge_count;
};

struct Destination {
  uint32_t ah;
  uint32_t number;  // remote_qpn or remote_srqn.
  uint32_t remote_qkey;
};

struct Poll {
  Head head;
  int32_t argument;  // num_entries; on an extended CQ, the IBV_WC_EX_WITH_* fields that could be read.
};

enum CompletionFlag : uint8_t {
  kHasSender = 1U << 0,      // It is a received datagram, so src_qp, slid, sl and dlid_path_bits are recorded.
  kSrcQpWithheld = 1U << 1,  // src_qp was undefined, and neither 0 nor the number of the QP's peer.
};

/// Its first 46 bytes are laid out as struct ibv_wc. A field that is undefined for it is 0: see api/completions.hpp.
struct Completion {
  uint64_t wr_id;
  uint32_t status;
  uint32_t opcode;
  uint32_t vendor_err;
  uint32_t byte_len;
  uint32_t imm_data;
  uint32_t qp_num;
  uint32_t src_qp;
  uint32_t wc_flags;
  uint16_t pkey_index;
  uint16_t slid;
  uint8_t sl;
  uint8_t dlid_path_bits;
  uint8_t injected;
  uint8_t flags;      // CompletionFlag
  uint32_t qp;        // The QP's id, or 0 if it is unknown.
  uint32_t position;  // Successful completions of the same queue before this one; after an error, of its sends.
};
static_assert(sizeof(Completion) == 56);

/// Follows the Completion of an extended CQ if the record is long enough.
struct CompletionExtra {
  uint64_t completion_ts;
  uint64_t completion_wallclock_ns;
  uint64_t tm_tag;
  uint32_t tm_priv;
  uint32_t flow_tag;
  uint32_t cvlan;
};

inline constexpr uint32_t kNoBadWr = UINT32_MAX;

/// Directly follows the record of a Verb that has kFailed.
struct ResultRecord {
  uint16_t size;
  uint8_t type;
  uint8_t flags;
  int32_t result;
  int32_t errno_before;
  int32_t errno_after;
  uint32_t bad_wr;    // The index in the chain that bad_wr pointed to.
  uint32_t accepted;  // How many requests of the record before were posted.
  uint32_t done;      // The low half of the queue's successful completions.
};

#pragma pack(pop)

}  // namespace rdmatrace::format
