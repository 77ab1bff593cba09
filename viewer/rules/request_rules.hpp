// The rules that explain a request that failed, or that never completes.
//
// As with the rules for calls, `message` is only a clause. Whoever asks adds the symptom and the place.
#pragma once

#include "viewer/rules/context.hpp"

namespace rdmatrace::rules {

/// A request of `qp` that came to grief.
struct Troubled {
  const Qp& qp;
  const Work* work;                // Null if its post is no longer in the trace.
  std::optional<uint32_t> status;  // None while it is still outstanding.
  Time noticed;                    // When it failed, or was last waited for.

  /// The same moment for the peer, which must be known.
  [[nodiscard]] Time noticed_at_peer() const { return model::on_clock_of(*qp.peer, qp, noticed); }
  [[nodiscard]] bool is_any(std::initializer_list<uint32_t> statuses) const;
};

// requests.cpp
/// Against the limits of its own QP and port.
Verdict malformed(const Qp& qp, const Work& work);

// buffers.cpp
Verdict local_buffer(const Context& context, const Troubled& troubled);
Verdict remote_buffer(const Context& context, const Troubled& troubled);
Verdict qp_access(const Context& context, const Troubled& troubled);

// receivers.cpp
Verdict no_receive_posted(const Context& context, const Troubled& troubled);
/// The peer's receive was too small, or its buffer bad.
Verdict bad_receive(const Context& context, const Troubled& troubled);
/// From the receiver's end alone.
Verdict receive_too_small(const Context& context, const Troubled& troubled);

// peers.cpp
Verdict wrong_destination(const Context& context, const Troubled& troubled);
Verdict peer_not_ready(const Context& context, const Troubled& troubled);
Verdict peer_mismatch(const Context& context, const Troubled& troubled);
Verdict peer_gone(const Context& context, const Troubled& troubled);
/// The finding for a process that ended while `qp` still needed it.
Finding peer_died(const Context& context, const Process& dead);
/// What to check at an end that was not traced.
std::string untraced_peer_text(const Context& context, const Qp& qp);

// fabric.cpp
Verdict port_down(const Context& context, const Troubled& troubled);
Verdict path_lost(const Context& context, const Troubled& troubled);
Finding port_went_down(const Context& context, const Process& process, ObjectId device, uint32_t port, Time time);

// events.cpp
Verdict cq_overrun(const Context& context, const Troubled& troubled);

// completions.cpp
/// Why a send gets no answer, or has used up its retries.
Verdict explain_silence(const Context& context, const Troubled& troubled);

/// The oldest signalled request that has not completed.
const Work* oldest_awaited(const model::WorkQueue& queue);

}  // namespace rdmatrace::rules
