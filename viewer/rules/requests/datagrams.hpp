// What the rules about datagrams share.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

struct Sent {
  const Qp* sender;
  const model::Flow* flow;
};

/// When the QP's process last looked for a datagram and found none.
Time last_look(const Qp& receiver);

/// Completes `finding` with the symptom and the place of `work`, which was dropped, and adds it.
void add_dropped(const Sent& sent, const Work& work, const Qp* receiver, Finding finding, Findings& findings);

}  // namespace rdmatrace::rules
