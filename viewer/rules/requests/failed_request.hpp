// What the rules that explain a failed request are given. A request that never completes counts as failed.
//
// Such a rule gives its reason, cause, evidence and fix. Its caller adds the symptom and the place.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// The ways in which a request can fail. A REQUEST hook in rules.def says which of them its function explains.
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
};

struct FailedRequest {
  const Qp& qp;
  const Work* work;                 // Null if its post is no longer in the trace.
  std::optional<uint32_t> status;   // None while it is still outstanding.
  Time noticed;                     // When it failed, or was last waited for.
  const Qp* destination = nullptr;  // On SRD, where each request has its own peer.

  /// Unknown if the post was overwritten, or passed through no call.
  [[nodiscard]] std::optional<Time> post_time() const {
    return work != nullptr && !work->is_from_ring ? std::optional(work->posted.time) : std::nullopt;
  }
  [[nodiscard]] const Qp* peer() const { return destination != nullptr ? destination : qp.peer; }
  /// The same moment for the peer, which must be known.
  [[nodiscard]] Time noticed_at_peer() const { return model::on_clock_of(*peer(), qp, noticed); }
  /// The earliest time at which its unanswered tries can have begun. For a flush, when it was noticed.
  [[nodiscard]] Time earliest_try() const;
  [[nodiscard]] bool is_any(std::initializer_list<uint32_t> statuses) const;
};

/// How long a QP waits for an acknowledgement. Cards take longer than the specification says, so it is a range.
struct Retries {
  Time shortest_try;
  Time longest_try;
  int tries;
};
Retries retries_of(const Qp& qp);

#define REQUEST(function, kinds) Verdict function(const Context& context, const FailedRequest& failed);
#include "viewer/rules/engine/rules.def"

/// The first verdict of the rules for that kind of failure.
Verdict explain_request(const Context& context, FailureKind kind, const FailedRequest& failed);
/// For a request that has no such verdict: any requirement that it breaks, whatever that usually leads to.
Verdict any_broken_requirement(const Context& context, const FailedRequest& failed);

/// Adds what the program saw of a failed completion. `subject` names its request.
void add_symptom(const Context& context, const Process& process, const model::QpFailure& failure,
                 const std::string& subject, Finding& finding);
/// A sentence of the glossary, as a part of a longer one.
std::string as_clause(std::string_view sentence);

/// Checks a request against the limits of its own QP and port.
Verdict malformed(const Qp& qp, const Work& work);

/// The finding for a process that ended while a peer still needed it.
Finding peer_died(const Context& context, const Process& dead);
/// What is known of an end that was not traced.
std::string untraced_peer_text(const Context& context, const Qp& qp);

Finding port_went_down(const Context& context, const Process& process, ObjectId device, uint32_t port, Time time);
/// The finding for an event that reports a device as gone.
Finding device_broke(const Context& context, const Process& process, ObjectId device, std::string_view event,
                     Time time);
/// For a connection that carried small packets, and broke on its first large ones.
Verdict first_large_packets_lost(const Context& context, const FailedRequest& failed);
/// Adds the port's error counters that rose before the failure at `time`.
void add_counters(const Process& process, ObjectId device, uint32_t number, Time time, Finding& finding);
/// The finding for IBV_EVENT_CQ_ERR.
Finding cq_overflowed(const Context& context, const Process& process, const model::Cq& cq);

}  // namespace rdmatrace::rules
