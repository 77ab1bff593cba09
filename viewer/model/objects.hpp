// The objects of a traced process, other than its QPs, as its events describe them.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "viewer/read/event.hpp"

namespace rdmatrace::model {

using read::CallId;
using read::Gid;
using read::ObjectId;
using read::ObjectKind;
using read::Time;

/// Every UD receive begins with this many bytes for the global route header.
inline constexpr uint64_t kGrhBytes = 40;

/// 0 if `mtu` is no enum ibv_mtu.
constexpr uint64_t mtu_bytes(uint64_t mtu) {
  return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? uint64_t{128} << mtu : 0;
}

/// When something was done, and by which line of the program.
struct Moment {
  Time time = 0;
  uint64_t site = 0;
};

struct Life {
  Moment made;
  std::optional<Moment> ended;
  bool adopted = false;  // Its making was not seen, so little is known of it.

  [[nodiscard]] Time until() const { return ended ? ended->time : read::kEndOfTime; }
  [[nodiscard]] bool ended_before(Time time) const { return ended && ended->time <= time; }
  [[nodiscard]] bool includes(Time time) const { return made.time <= time && !ended_before(time); }
};

/// Any object that has not been destroyed.
struct LiveObject {
  Moment made;
  const read::CallType* maker = nullptr;  // The program's own call. Null if it was adopted.
  bool is_internal = false;               // librdmacm keeps it for itself.
  std::array<ObjectId, 4> uses{};         // What cannot be destroyed before it.
  ObjectId context = 0;                   // 0 if it belongs to none, or that is unknown.
  bool destroy_failed = false;
};

struct GidEntry {
  uint32_t index = 0;
  Gid gid{};
  std::optional<int> type;
  std::string netdev;
};

struct PortState {
  Time time = 0;
  int state = IBV_PORT_NOP;
  int link_layer = IBV_LINK_LAYER_UNSPECIFIED;
  int active_mtu = 0;
  uint32_t gid_table_length = 0;
  uint32_t pkey_table_length = 0;
  uint64_t max_message = 0;
  uint16_t lid = 0;
  uint8_t lmc = 0;
  bool has_all_gids = false;
  std::vector<GidEntry> gids;
  bool has_counters = false;                 // They are slow to read, so not every state has them.
  std::map<std::string, uint64_t> counters;  // Those that are not zero.

  [[nodiscard]] const GidEntry* gid_at(uint32_t index) const;
  [[nodiscard]] uint64_t rise_since(const PortState& before, const std::string& counter) const;
};

struct Port {
  uint32_t number = 0;
  std::vector<PortState> states;  // When the device was opened and got its first PD, then at failures.

  /// The first taken at or after `time`, or else the last.
  [[nodiscard]] const PortState& near(Time time) const;
  /// The same among those that have counters. Null if none has, as for the next.
  [[nodiscard]] const PortState* counted_near(Time time) const;
  /// The last with counters that was taken at or before `time`, or else the first.
  [[nodiscard]] const PortState* counted_by(Time time) const;
};

struct GidRead {
  uint32_t port = 0;
  uint32_t index = 0;
  Gid gid{};
  Moment at;
};

/// An open context.
struct Device {
  std::string name;
  std::string node;  // Such as uverbs0.
  int transport = IBV_TRANSPORT_UNKNOWN;
  std::optional<uint64_t> comp_vectors;
  read::KeptValue limits;  // struct ibv_device_attr
  std::map<uint32_t, Port> ports;
  std::optional<GidRead> last_gid_read;  // A program scans the table first, and reads its choice last.
  std::optional<Moment> closed;
};

struct Pd {
  ObjectId context = 0;
  ObjectId root = 0;  // Itself, or what a parent domain stands for. 0 if that is unknown, as after an import.
  bool is_dead = false;
};

/// Whose memory an MR covers.
enum class Backing : uint8_t {
  Host,        // Or unknown, in a trace that is older than the test for device memory.
  Dmabuf,      // Most often a GPU's.
  PeerDevice,  // Another device's, such as a GPU's, registered by address through a peer-memory module.
  Card,        // The RDMA device's own: ibv_reg_dm_mr.
};

/// What a memory window was bound with.
struct Binding {
  ObjectId qp = 0;
  ObjectId mr = 0;
  int type = 0;            // enum ibv_mw_type. 0 if the making of the window was not seen.
  uint32_t first_key = 0;  // The rkey that ibv_alloc_mw gave it.
  bool is_posted = false;  // By a work request, and not by ibv_bind_mw.
  bool was_bound = false;  // The binding before this one was still valid.
};

/// An MR as one registration left it, or an MW as one bind did.
struct Region {
  ObjectId id = 0;
  ObjectId pd = 0;
  ObjectId context = 0;
  uint32_t lkey = 0;
  uint32_t rkey = 0;
  uint64_t start = 0;  // As requests address it.
  uint64_t length = 0;
  uint32_t access = 0;
  bool is_described = false;  // Whether the last three are known.
  Life life;
  const char* ended_by = "";
  Backing backing = Backing::Host;
  std::optional<bool> has_peer_memory_module = {};  // Recorded only for a Dmabuf and a PeerDevice.
  std::shared_ptr<const Binding> binding = {};      // Set for a window.
  uint64_t address = 0;  // Where it starts in its process's memory. 0 if it has no such place.
};

/// Where a QP or an AH sends.
struct Path {
  bool is_global = false;
  Gid dgid{};
  uint8_t sgid_index = 0;
  uint16_t dlid = 0;
  uint8_t port = 0;

  static Path from(const read::Value& ah_attr);
  bool operator==(const Path&) const = default;
};

struct Process;
struct Qp;

struct Cq {
  ObjectId id = 0;
  ObjectId context = 0;
  ObjectId channel = 0;
  uint64_t cqe = 0;
  Life life;
  std::vector<Qp*> qps;  // Those that are alive. Once it is destroyed, empty.

  // What came last. A time of 0 is "not in the trace".
  Moment last_notify;
  bool solicited_only = false;
  Time last_event = 0;
  Time last_completion = 0;
  Moment last_empty_poll;
  uint32_t polled_by = 0;  // The thread of that poll, if it is known.
  Moment open_poll;        // An ibv_start_poll that gave a completion, and that ibv_end_poll has not ended.

  uint64_t awaited = 0;               // At least the sum of Qp::awaited.
  uint64_t most_awaited = 0;          // The highest such sum, if that was above `cqe` and has not all been polled.
  int64_t unacknowledged_events = 0;  // In the records that were kept.
  uint64_t empty_polls = 0;
  uint64_t polling_ticks = 0;  // Spent in loops that poll it. 0 in a trace of version 1.
  bool is_hidden = false;      // The program reads its entries itself.
  bool lacks_qp_num = false;   // Some of its completions did not say which QP they were for.

  /// ibv_req_notify_cq gives one event.
  [[nodiscard]] bool is_armed() const { return last_notify.time > last_event; }
};

struct AsyncEvent {
  int type = 0;
  ObjectId context = 0;
  ObjectId element = 0;
  uint32_t port = 0;
  Moment got;
  uint64_t count = 1;
  Time last_time = 0;
};

/// The states of an rdma_cm id, as far as its program has been told of them.
enum class CmState : uint8_t {
  Unknown,
  Idle,
  Bound,
  Listening,
  ResolvingAddress,
  AddressResolved,
  ResolvingRoute,
  RouteResolved,
  Connecting,
  Responded,  // The peer has accepted. An id with no QP of its own waits here for rdma_establish.
  Requested,  // A connection request brought it, and awaits an answer.
  Accepting,
  Established,
  Closed,
};

struct CmId {
  const Process* process = nullptr;
  const CmId* peer = nullptr;  // The id at the other end, if that was traced. Both are set once all traces are read.
  ObjectId id = 0;
  CmState state = CmState::Unknown;
  Moment state_set;
  int port_space = 0;
  ObjectId channel = 0;
  ObjectId told_on = 0;  // The channel on which the program itself read its last event. 0 if a synchronous call did.
  ObjectId context = 0;
  ObjectId qp = 0;
  uint32_t port = 0;
  std::string source;  // Both are a struct sockaddr, or empty.
  std::string destination;
  Life life;
  bool is_passive = false;  // A connection request brought it.
  bool is_connecting = false;
  bool is_endpoint = false;           // rdma_create_ep made it.
  bool may_get_other_events = false;  // It joined a group or looked a name up, and its state does not follow those.
  Moment last_step;                   // The latest call that starts something: resolving, connecting or accepting.
  std::optional<Moment> listened;
  int64_t backlog = 0;
  std::optional<Moment> rejected;
  std::optional<Moment> disconnected;  // By a call of its own.
  std::optional<Time> established;
  std::optional<Moment> lost;  // RDMA_CM_EVENT_DISCONNECTED.
  std::optional<int> last_event;
  // As it gave them to rdma_connect or rdma_accept.
  uint64_t private_length = 0;
  std::optional<uint64_t> initiator_depth;
  std::optional<uint64_t> responder_resources;

  /// The call that gives its rdma_conn_param.
  [[nodiscard]] const char* step_name() const { return is_passive ? "rdma_accept" : "rdma_connect"; }
  [[nodiscard]] bool is_datagram() const { return port_space == RDMA_PS_UDP || port_space == RDMA_PS_IPOIB; }
};

}  // namespace rdmatrace::model
