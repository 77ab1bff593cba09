// QPs and SRQs, with the requests that they hold.
#pragma once

#include <memory>

#include "tracer/api/facts.hpp"
#include "viewer/model/fifo.hpp"
#include "viewer/model/history.hpp"
#include "viewer/model/objects.hpp"

namespace rdmatrace::model {

struct Connection;
struct Process;

/// A request that was posted.
struct Work {
  read::Request request;
  Moment posted;
  uint32_t tid = 0;
  bool is_receive = false;
  bool is_signalled = true;
  bool is_built = false;    // By the ibv_wr_* calls.
  bool is_untimed = false;  // As read::Event::untimed, for `posted`.
  // It was read from the send queue after it had failed. It has no wr_id and no counters, and `posted` is when it was
  // read.
  bool is_from_ring = false;
  // The queue's counters before it, modulo 2^32.
  uint32_t position = 0;
  uint32_t signalled_index = 0;
  uint32_t message_index = 0;

  void set_sges(std::span<const read::Sge> all) {
    if (all.size() == 1) only_sge_ = all.front();
    if (all.size() > 1) sges_.assign(all.begin(), all.end());
  }
  [[nodiscard]] std::span<const read::Sge> sges() const {
    return request.sge_count == 1 ? std::span(&only_sge_, 1) : std::span(sges_);
  }
  /// From its post to the poll that gave its completion, if both times were measured.
  [[nodiscard]] std::optional<Time> latency(const read::Event& poll) const {
    return is_untimed || poll.untimed ? std::nullopt : std::optional(std::max<Time>(poll.start - posted.time, 0));
  }
  /// Whether request.length is all of it.
  [[nodiscard]] bool has_length() const { return request.num_sge == request.sge_count; }

 private:
  read::Sge only_sge_{};
  std::vector<read::Sge> sges_;
};

struct WorkQueue {
  /// Beyond this the oldest are dropped: they are unsignalled, or their completions were not seen.
  static constexpr size_t kMaxPending = 1 << 16;

  /// Posted and not known to have completed, oldest first. Some may be missing: Counts has the exact numbers.
  Fifo<Work> pending;
  std::optional<uint32_t> retired;  // Requests that are known to have left the queue, modulo 2^32.
  uint32_t done = 0;                // Successful completions when `retired` was last known.
  uint32_t drift = 0;               // Added to a completion's position, it gives its request's signalled_index.
  uint64_t guessed = 0;             // Successful completions that only their wr_id placed here.
  uint64_t deepest = 0;
  uint64_t longest_done = 0;  // In bytes, of the requests that succeeded.
  bool ran_empty = false;     // A success took its last request.
  Time first_post = 0;
  Moment last_post;
  uint64_t last_wr_id = 0;
  Time last_success = 0;
  uint32_t last_message = 0;        // The index of the message that `last_message_time` is of.
  Time last_message_time = 0;       // When the latest message was posted here, or received.
  bool last_was_solicited = false;  // That message, if it was posted here.

  /// The oldest signalled request that has not completed.
  [[nodiscard]] const Work* oldest_awaited() const;
  void drop_posted_by(Time time);
};

/// Since the QP was made or last reset.
struct Counts {
  uint64_t sends = 0;
  uint64_t signalled = 0;
  uint64_t messages = 0;
  uint64_t bytes_sent = 0;
  uint64_t sends_done = 0;
  uint64_t receives = 0;
  uint64_t receives_done = 0;
  uint64_t bytes_received = 0;
  uint64_t errors = 0;
  bool exact = false;  // If not, they are at least this.
};

/// The bytes of a QP's sends by what they do, in the records that were kept. The recorder's counters do not tell.
struct OpcodeMix {
  uint64_t messages = 0;  // They take a receive at the peer, as a write with immediate data does.
  uint64_t writes = 0;    // The peer is told nothing. Atomics count here.
  uint64_t reads = 0;
};

struct Srq {
  ObjectId id = 0;
  ObjectId context = 0;
  ObjectId pd = 0;
  std::optional<uint64_t> max_wr;
  std::optional<uint64_t> max_sge;
  Life life;
  Time limit_armed = 0;
  WorkQueue receives;
  Counts counts;
  bool is_hidden = false;  // The program writes its entries itself.
};

/// A failed completion that no call gave, and that the recorder found in the ring of its CQ.
struct FoundEntry {
  api::Search at;
  bool is_receive;
  uint16_t wqe_counter;
};

/// A QP's failed completions.
struct QpFailure {
  read::Completion wc{};  // The first that is not a flush, or else the first.
  Moment polled;
  Time first_time = 0;
  ObjectId cq = 0;
  std::optional<Work> work;
  /// The later requests that it may be instead: unsignalled ones leave no sign of success, and may share a wr_id.
  std::vector<Work> same_wr_id;
  bool is_guess = false;  // Only a wr_id says that it is this QP's.
  bool injected = false;
  std::optional<FoundEntry> found;  // If so, `polled` is when it was found, and `wc` has no wr_id.
  read::KeptValue evidence;
  uint64_t flushes = 0;
  uint64_t others = 0;
  uint64_t forgotten_repeats = 0;      // Other QPs that failed in the same way, and were forgotten once destroyed.
  QpFailure* first_of_kind = nullptr;  // Set if this QP may be forgotten: the failure that then counts it.
  // What was outstanding at the first, oldest first.
  std::vector<Work> sends;
  std::vector<Work> receives;
};

/// The failed completions of an SRD QP that have one status, vendor_err and destination.
struct SrdError {
  QpFailure first;  // `others` counts them all.
  std::optional<Path> path;
  uint32_t remote_qpn = 0;
  Time last_time = 0;
  Time unbroken_since = 0;        // From here to `last_time`, no request to that destination succeeded.
  std::optional<Time> recovered;  // When one did, after `last_time`.
};

/// Requests that can complete with success and still fail at the peer: on UD, those to one destination with one qkey;
/// on UC, those with one opcode and rkey; and on Soft-RoCE, sends that invalidate a key.
struct Flow {
  std::optional<Path> path;
  ObjectId ah_pd = 0;  // The PD of the last one's address handle.
  uint64_t count = 0;
  Time first_time = 0;
  Work last;
  Work longest;
};

/// A QP from its making to its destruction. A reset ends it, and begins another with the same id.
struct Qp {
  const Process* process = nullptr;
  ObjectId id = 0;
  uint32_t qp_num = 0;
  int type = 0;
  ObjectId context = 0;
  ObjectId pd = 0;
  ObjectId send_cq = 0;
  ObjectId recv_cq = 0;
  ObjectId srq = 0;
  std::optional<ibv_qp_cap> cap;
  bool signals_all = false;
  bool is_srd = false;  // EFA's reliable datagrams: requests complete in any order, and an error does not end the QP.
  Life life;
  bool follows_reset = false;
  bool ended_by_reset = false;
  const Qp* successor = nullptr;
  bool is_opaque = false;  // Its state or its traffic may have changed unseen.
  bool is_hidden = false;  // The program drives it itself: its state is known, and its requests are not.

  int state = IBV_QPS_RESET;  // As the program last set it.
  Moment state_set;
  uint32_t states_seen = 0;          // A bit for each state that it was moved to.
  bool worked_before_ready = false;  // A request succeeded in a state that allows none.
  std::optional<Moment> connected;   // At RTR.
  std::optional<Moment> drained;     // Moved to the error state on purpose.
  std::optional<Path> path;
  uint32_t port = 0;
  std::optional<uint32_t> dest_qp_num, sq_psn, rq_psn, qkey, path_mtu, access;
  std::optional<uint8_t> timeout, retry_cnt, rnr_retry, min_rnr_timer, max_rd_atomic, max_dest_rd_atomic;
  Time qkey_set = 0;
  ObjectId cm_id = 0;
  const Connection* connection = nullptr;
  std::vector<Gid> groups;  // The multicast groups that it is attached to.
  Moment open_batch;        // An ibv_wr_start that nothing has ended. Its time is 0 if there is none.

  WorkQueue sends;
  WorkQueue receives;
  Counts counts;
  Counts base;  // The recorder's counters when it began.
  OpcodeMix mix;
  Time last_empty_poll = 0;       // Of its send CQ, before it was reset or destroyed.
  uint32_t awaited = 0;           // Signalled sends that have not been polled, as far as the records tell.
  bool saw_byte_len = false;      // A receive completed with its length, which an extended CQ need not give.
  uint32_t replies_in_a_row = 0;  // Its latest messages that were each followed by one from the peer.
  Time last_reply = 0;            // How long after its message that one came.
  Time slowest_reply = 0;
  Time asked = 0;                   // When it sent its latest message that was no reminder.
  uint32_t reminders = 0;           // Retries and keepalives: messages since, sent once the reply was overdue.
  uint64_t traffic_when_asked = 0;  // The process's `traffic_seen`, with that message.
  History history;                  // It may go on past the end of a window of time.

  std::unique_ptr<QpFailure> failure;  // Set once it is in the error state.
  std::vector<SrdError> srd_errors;
  std::vector<Flow> flows;
  bool has_more_flows = false;
  bool is_named = false;  // By a failure, so it is never forgotten.

  const Qp* peer = nullptr;              // The QP that it sends to, if that was traced.
  std::vector<const Qp*> pointed_at_by;  // Those whose peer it is.

  /// When the program moved it to the error state, reset it or destroyed it.
  [[nodiscard]] std::optional<Moment> closed() const { return drained ? drained : life.ended; }
  [[nodiscard]] Time open_until() const { return drained ? drained->time : life.until(); }
  /// `failure`, or on SRD the first error that is not routine. Null if there is none.
  [[nodiscard]] const QpFailure* first_error() const;
  /// The parent's own record of a QP that a forked child inherited, or null.
  [[nodiscard]] const Qp* inherited_from() const;
  /// What it was before its last reset. Null if it has had none, or that life is forgotten.
  [[nodiscard]] const Qp* earlier_life() const;
  /// Null if it was not recorded.
  [[nodiscard]] const Port* own_port() const;
  /// Its own, or its SRQ's.
  [[nodiscard]] const WorkQueue& receive_queue() const;
  [[nodiscard]] const Counts& receive_counts() const;
  /// While `send` is being posted: how many earlier signalled sends have not been polled, if that is known.
  [[nodiscard]] std::optional<uint32_t> signalled_outstanding_before(const Work& send) const;
  /// How many messages it had sent before `message`, modulo 2^32.
  [[nodiscard]] uint32_t number_of(const Work& message) const { return message.message_index - base.messages; }
  /// Whether it has polled the receive of its peer's message of that number.
  [[nodiscard]] bool has_received(uint32_t number) const {
    return static_cast<int32_t>(counts.receives_done - number) > 0;
  }
  [[nodiscard]] bool is_datagram() const { return type == IBV_QPT_UD; }
  /// Whether the peer has confirmed a request. A send on UC completes whether or not it arrives.
  [[nodiscard]] bool was_acknowledged() const { return counts.sends_done != 0 && type != IBV_QPT_UC; }
  [[nodiscard]] bool has_worked() const { return was_acknowledged() || counts.receives_done != 0; }
};

}  // namespace rdmatrace::model
