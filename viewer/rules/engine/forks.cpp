#include "viewer/rules/engine/forks.hpp"

#include <algorithm>

namespace rdmatrace::rules {

const Process* parent_of(const Context& context, const Process& child) {
  const read::ProcessInfo& info = child.trace->process();
  if (!info.forked) return nullptr;
  const auto preference = [&](const Process& other) {
    return std::pair(other.trace->process().pid == info.ppid, other.trace->start());
  };
  const Process* best = nullptr;
  for (const Process& other : context.job.processes()) {
    const read::ProcessInfo& theirs = other.trace->process();
    // After daemon() the parent has left, and the child no longer knows its pid.
    const bool has_left = other.ending().time.value_or(other.last_seen) < child.trace->start() && !other.live.empty() &&
                          !other.trace->is_running() && theirs.argv == info.argv && theirs.pid < info.pid;
    if (&other == &child || !model::share_a_clock(other, child) || theirs.exe != info.exe ||
        other.trace->start() > child.trace->start() || (theirs.pid != info.ppid && !has_left))
      continue;
    if (best == nullptr || preference(other) > preference(*best)) best = &other;
  }
  return best;
}

const Qp* inherited_from(const Context& context, const Qp& qp) {
  const Process* parent = qp.life.adopted ? parent_of(context, *qp.process) : nullptr;
  if (parent == nullptr) return nullptr;
  const auto found = std::find_if(parent->qps.rbegin(), parent->qps.rend(), [&](const auto& each) {
    return each->qp_num == qp.qp_num && each->life.made.time <= qp.life.made.time;
  });
  return found != parent->qps.rend() ? found->get() : nullptr;
}

}  // namespace rdmatrace::rules
