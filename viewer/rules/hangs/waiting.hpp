// How long a process has waited, and for what. Shared by the rules for hangs.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// A process that ends while it waits on its CQs.
struct Wait {
  std::vector<const model::Cq*> cqs;
  Moment at;
  bool blocks = false;         // In ibv_get_cq_event, as opposed to polling.
  std::optional<Time> lasted;  // Unknown if it was killed while it blocked.
  bool is_long = false;        // Long enough to be called a hang.

  /// "spun on an empty cq#1 for 2.5 s".
  [[nodiscard]] std::string text() const;
};

std::optional<Wait> wait_of(const Process& process);

/// The last moment at which the process is known to have existed, if more is known than its last call.
std::optional<Time> end_of(const Process& process);

/// The connected QPs on `cqs` that wait for a message from their peer.
std::vector<const Qp*> listening_qps(const Process& process, const Wait& wait);

/// The oldest receive that `qp` can take a message into.
const Work* oldest_receive(const Qp& qp);

}  // namespace rdmatrace::rules
