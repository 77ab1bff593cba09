// A group of processes that talk to one another, some of which wait for a message.
#pragma once

#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {

struct Waiter {
  const Process* process;
  Wait wait;
  std::vector<const Qp*> listens_on;
  std::optional<Time> quiet_for;  // Since its own last progress, or its peers' last request to it.
};

struct Standstill {
  Processes members;
  std::vector<Waiter> waiters;
  Processes absent;        // The other members: they sleep, compute, are stopped or have ended.
  Time last_progress = 0;  // Of any member, in the job's common time.
};

/// The ranks of one launch belong together, and so do processes whose QPs are paired. Some groups are empty.
std::vector<Processes> groups_of(const model::Job& job);

/// The groups with a waiter. A process in `failed` waits because of its own error, and so counts as absent.
std::vector<Standstill> find_standstills(const Context& context, const std::set<const Process*>& failed);

/// Whether a receive on `qp` waits for its peer in particular. One on an SRQ or an unused QP does not.
bool waits_for_its_peer(const Qp& qp);

/// Says whom the waiters wait for, as far as the trace tells. The caller decides whether that did harm.
Finding explain_standstill(const Context& context, const Standstill& standstill,
                           const std::set<const Process*>& failed);

}  // namespace rdmatrace::rules
