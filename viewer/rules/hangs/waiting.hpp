// How long a process has waited, and for what. Shared by the rules for hangs.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// A process that was waiting on its CQs when its trace ends.
struct Wait {
  enum class How {
    Polls,
    Blocks,   // In ibv_get_cq_event.
    Outside,  // It armed a CQ and made no further call, so it most likely waits in poll(2) or epoll.
  };

  How how = How::Polls;
  std::vector<const model::Cq*> cqs = {};
  Moment at = {};
  std::optional<Time> until = {};   // Unknown if it was killed while it slept.
  std::optional<Time> lasted = {};  // From its last progress to `until`.
  bool is_long = false;             // Long enough that it is stuck, if what it waits for cannot come.

  [[nodiscard]] bool sleeps() const { return how != How::Polls; }
  /// "polled cq#1 and found nothing for 2.5 s".
  [[nodiscard]] std::string text() const;
};

std::optional<Wait> wait_of(const Process& process);

/// A process that made no call for long and then gave up may have waited on a channel of its own making, whose CQ it
/// had not armed. Nothing else shows such a wait, so it serves only to ask why a completion went unnoticed.
std::optional<Wait> unarmed_wait(const Process& process);

/// The connected QPs on the wait's CQs that have a receive posted. A QP that is connected to itself is left out.
std::vector<const Qp*> listening_qps(const Process& process, const Wait& wait);

/// For a running process: "stopped", "sleeping", "spinning" on an empty CQ, "working" with traffic, "computing"
/// without any, or "in the kernel". Empty if unknown.
std::string_view state_of(const Process& process);

}  // namespace rdmatrace::rules
