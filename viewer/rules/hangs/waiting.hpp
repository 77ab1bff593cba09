// How long a process has waited, and for what. Shared by the rules for hangs.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// A process that was waiting for its peers when its trace ends.
struct Wait {
  enum class How {
    Polls,
    Blocks,   // In ibv_get_cq_event.
    Outside,  // It armed a CQ and made no further call, so it most likely waits in poll(2) or epoll.
    Watched,  // Its CQs are not visible, or it has none yet. Its stack shows the wait, and no queue moves.
  };

  How how = How::Polls;
  std::vector<const model::Cq*> cqs = {};
  Moment at = {};
  std::optional<Time> until = {};   // Unknown if it was killed while it slept.
  std::optional<Time> lasted = {};  // From its last progress to `until`.
  std::string call = {};            // What a watched process waits in, if it has a name.
  bool is_long = false;             // Long enough that it is stuck, if what it waits for cannot come.

  [[nodiscard]] bool sleeps() const { return how == How::Blocks || how == How::Outside; }
  [[nodiscard]] bool is_on(ObjectId cq) const { return std::ranges::count(cqs, cq, &model::Cq::id) != 0; }
  /// "polled cq#1 and found nothing for 2.5 s".
  [[nodiscard]] std::string text() const;
};

std::optional<Wait> wait_of(const Process& process);

/// A process that made no call for long and then gave up may have waited on a channel of its own making, whose CQ it
/// had not armed. Nothing else shows such a wait, so it serves only to ask why a completion went unnoticed.
std::optional<Wait> unarmed_wait(const Process& process);

/// Adds the finding that explains why a process was left waiting.
Finding& add_wait(Findings& findings, const Process& process, Moment at, Finding finding);

/// For a batch or an extended poll that was begun after `since`, and that nothing has ended.
Verdict lock_left_held(const Context& context, const Process& process, Time since);

/// Whether a message of the peer's was acknowledged, and has not been polled.
bool holds_a_message(const Qp& qp);

/// The program waits on CQs that have nothing outstanding, unless it `listens` for a message.
void find_empty_wait(const Context& context, const Process& process, const Wait& wait, bool listens,
                     Findings& findings);

/// If all that the process had posted to the wait's CQs had completed and been polled: why it may have expected more.
Verdict account_of(const Process& process, const Wait& wait);

/// The connected QPs on the wait's CQs that have a receive posted. A QP that is connected to itself is left out.
std::vector<const Qp*> listening_qps(const Process& process, const Wait& wait);

/// For a running process: "stopped", "sleeping", "spinning" on an empty CQ, "working" with traffic, "computing"
/// without any, or "in the kernel". Empty if unknown.
std::string_view state_of(const Process& process);

struct Waiter {
  const Process* process;
  Wait wait;
  std::vector<const Qp*> listens_on;
  std::optional<Time> quiet_for;  // Since its own last progress, or its peers' last request to it.

  /// The QP on which it has sent a request and had no reply, or null.
  [[nodiscard]] const Qp* asking() const;
  /// "sent a request to 192.0.2.1:7174 9 s ago, and has received nothing since". It must be asking.
  [[nodiscard]] std::string request_text() const;
};

/// A group of processes that talk to one another, some of which wait for a message.
struct Standstill {
  Processes members;
  std::vector<Waiter> waiters;
  Processes absent;        // The other members: they sleep, compute, are stopped or have ended.
  Time last_progress = 0;  // Of any member, in the job's common time.
};

/// When a queue of the group last moved, in the job's common time. Unknown if some that a process drives itself were
/// not watched, or still move.
std::optional<Time> still_since(const Context& context, const Processes& members);

/// The groups with a waiter. A process in `failed` waits because of its own error, and so counts as absent.
std::vector<Standstill> find_standstills(const Context& context, const std::set<const Process*>& failed);

/// Whether a receive on `qp` waits for its peer in particular. One on an SRQ or an unused QP does not.
bool waits_for_its_peer(const Qp& qp);

/// The waiters that are in one place, if most are in one other call of their library.
Processes odd_waiters(const Context& context, const Standstill& standstill);

/// Words a finding about a process that a signal or a debugger has stopped.
void explain_as_stopped(const Process& process, Finding& finding);
/// Words a finding of a silent peer by where that peer is, if its stack tells.
void explain_by_place(const Context& context, const Standstill& standstill, const Process& awaited, Finding& finding);

/// Names the ranks of that launch that have no trace as the suspects.
Finding missing_ranks(const Context& context, const Process& rank, Rule rule, std::string_view what_happened);

/// Says whom the waiters wait for, as far as the trace tells. The caller decides whether that did harm.
Finding explain_standstill(const Context& context, const Standstill& standstill,
                           const std::set<const Process*>& failed);

}  // namespace rdmatrace::rules
