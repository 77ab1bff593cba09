// What the rules that explain a failed request are given. A request that never completes counts as failed.
//
// Such a rule gives its reason, cause, evidence and fix. Its caller adds the symptom and the place.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// The bits of a window's rkey that a bind leaves alone.
inline constexpr uint32_t kKeyIndexBits = 0xffffff00;

/// The ways in which a request can fail. A row of requirements.def says which of them a mistake leads to.
enum FailureKind : uint32_t {
  kLocalError = 1U << 0,     // The sender's own device refused it.
  kReceiveFailed = 1U << 1,  // A receive completed with an error other than a flush.
  kAccessRefused = 1U << 2,  // IBV_WC_REM_ACCESS_ERR.
  kRefused = 1U << 3,        // The peer refused it for another reason.
  kNoReceive = 1U << 4,      // IBV_WC_RNR_RETRY_EXC_ERR.
  kUnanswered = 1U << 5,     // IBV_WC_RETRY_EXC_ERR, or no completion at all.
  kFlushed = 1U << 6,        // The QP's first polled error is a flush.
  kOutstanding = 1U << 7,    // It was outstanding at such a flush, and may be what caused it.
  kDropped = 1U << 8,        // It was sent on UC, where a request that the peer refuses is dropped in silence.
  kSuspectEitherEnd = kRefused | kOutstanding | kDropped,
};

struct FailedRequest {
  const Qp& qp;
  const Work* work;                 // Null if its post is no longer in the trace.
  std::optional<uint32_t> status;   // None while it is still outstanding.
  Time noticed;                     // When it failed, or was last waited for.
  const Qp* destination = nullptr;  // On UD and SRD, where each request has its own peer.

  /// Unknown if the post was overwritten, or passed through no call.
  [[nodiscard]] std::optional<Time> post_time() const {
    return work != nullptr && !work->is_from_ring ? std::optional(work->posted.time) : std::nullopt;
  }
  [[nodiscard]] const Qp* peer() const { return destination != nullptr ? destination : qp.peer; }
  /// The same moment for the peer, which must be known.
  [[nodiscard]] Time noticed_at_peer() const { return model::on_clock_of(*peer(), qp, noticed); }
  /// The failure of the connected peer's QP, unless that evidently came after this one.
  [[nodiscard]] const model::QpFailure* peers_failure() const;
  /// Its own QP and, if that was traced, the peer's, each with the time of the failure on its own clock.
  [[nodiscard]] std::vector<std::pair<const Qp*, Time>> ends() const;
  /// The earliest time at which its unanswered tries can have begun. For a flush, when it was noticed.
  [[nodiscard]] Time earliest_try() const;
  [[nodiscard]] bool is_any(std::initializer_list<uint32_t> statuses) const;
};

/// How long a QP waits for an acknowledgement. Cards take longer than the specification says, so it is a range.
struct Retries {
  Time shortest_try;
  Time longest_try;
  int tries;
  bool is_endless;  // The device never counts the tries down.

  [[nodiscard]] Time longest_wait() const { return tries * longest_try; }
};
Retries retries_of(const Qp& qp);
/// The line of evidence on a QP's timeout and retry_cnt.
std::string retries_text(const Qp& qp);

#define REQUEST(function, kinds, text) Verdict function(const Context& context, const FailedRequest& failed);
#include "viewer/rules/engine/requirements.def"

/// The first verdict of the rules for that kind of failure.
Verdict explain_request(const Context& context, FailureKind kind, const FailedRequest& failed);
/// The same if it is certain. It names its culprit, and so can explain a failure at the other end.
Verdict certain_fault(const Context& context, FailureKind kind, const FailedRequest& failed);
/// For a request that has no such verdict: any requirement that it breaks, whatever that usually leads to.
Verdict any_broken_requirement(const Context& context, const FailedRequest& failed);

/// Adds what the program saw of a failed completion. Its QP and its request may be unknown.
void add_symptom(const Context& context, const Process& process, const Qp* qp, const Work* work,
                 const model::QpFailure& failure, Finding& finding);
/// All that the glossary knows of a status.
Finding unexplained_status(uint32_t status, std::string reason);

/// Checks a request against the limits of its own QP and port.
Verdict malformed(const Qp& qp, const Work& work);
/// For a request that was posted while its QP was in `state`.
Finding wrong_state(const Qp& qp, bool is_receive, int state);
/// For a call or a request that was wrong for the state of `qp`: if rdma_cm moves that QP, the fix is a step of its id.
void add_cm_step(const Qp& qp, Finding& finding);
/// For an object, such as an MR, that is in `pd` while the queue that uses it is in `wanted`.
Finding of_other_pd(Rule rule, const std::string& object, ObjectId pd, const std::string& queue, ObjectId wanted);
/// For a QP with a max_rd_atomic of 0.
Finding no_read_depth(const Qp& qp);
/// For a read or an atomic that was not allowed: if rdma_cm connected the QP, names the parameter that decided it.
Finding with_cm_depth(const Context& context, const Qp& requester, Finding finding);
/// If one end of a connection that had worked was reset, and began again with its first PSN.
Verdict reset_at_one_end(const Context& context, const Qp& qp);
/// The QP that was connected to `qp` in place of its destroyed peer, or null.
const Qp* heir_of_peer(const Qp& qp);
/// For a QP that lacked a receive: says where its process has receives that the QP cannot use.
void add_misplaced_receives(const Context& context, const Qp& qp, Finding& finding);
/// If `message` does not fit `receive`, which was posted on `receiver`.
Verdict too_long_for(const Context& context, const Qp& sender, const Work& message, const Qp& receiver,
                     const Work& receive);
/// If the peer had not reached RTR.
Verdict not_ready(const Context& context, const FailedRequest& failed);
/// Names the peer as the one that had no receive posted. It may be null.
Finding lacked_receive(const Context& context, const Qp& sender, const Qp* peer, const std::string& name,
                       std::string cause);

/// For a peer that closed its QP, or ended, while it was still needed.
Finding peer_closed(const Context& context, const Qp& peer, const Qp& seen_from);
Finding peer_died(const Context& context, const Process& dead);
/// Whether the peer ended the connection, and is not known to have failed. Its going may have cost a request before the
/// news was read.
bool was_left(const model::Connection& connection);
/// For a request that a client with no trace never answered, while the server's other clients did.
Verdict client_vanished(const Context& context, const FailedRequest& failed);
/// Takes the blame for its ending off a rank that gave up, as far as that may have been its answer to another's fault.
void weigh_giving_up(const Context& context, const Process& process, Finding& finding);
/// What is known of an end that was not traced.
std::string untraced_peer_text(const Context& context, const Qp& qp);

Finding port_went_down(const Context& context, const Process& process, ObjectId device, uint32_t port, Time time);
/// Whether `work` is a message whose receive the peer has polled.
bool was_received(const Qp& qp, const Work& work);
/// The same, if that was just before the peer's trace ends.
bool has_just_arrived(const Qp& qp, const Work& work);
/// The first message of `qp` that has not arrived, though the peer had a receive and looked for it for long. Else null.
const Work* lost_message(const Qp& qp);
/// The finding for an event that reports a device as gone.
Finding device_broke(const Context& context, const Process& process, ObjectId device, std::string_view event,
                     Time time);
/// For a connection that carried small packets, and broke on its first large ones.
Verdict first_large_packets_lost(const FailedRequest& failed);
/// For a request that got no answer: adds the counters of the QP's port, and its GID if it never worked.
void add_own_end(const Qp& qp, Time noticed, Finding& finding);
/// Adds the port's error counters that rose before the failure at `time`.
void add_counters(const Process& process, ObjectId device, uint32_t number, Time time, Finding& finding);
/// The finding for IBV_EVENT_CQ_ERR.
Finding cq_overflowed(const Context& context, const Process& process, const model::Cq& cq);

}  // namespace rdmatrace::rules
