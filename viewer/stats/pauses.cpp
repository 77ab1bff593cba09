#include "viewer/stats/pauses.hpp"

#include <algorithm>
#include <utility>

namespace rdmatrace::stats {
namespace {

void keep_if_long(std::array<Pause, 3>& longest, const Pause& pause) {
  if (pause.duration_ns <= longest.back().duration_ns) return;
  longest.back() = pause;
  std::ranges::sort(longest, std::greater{}, &Pause::duration_ns);
}

}  // namespace

// MPI libraries connect when they first send, and so set up among their traffic.
void Pauses::control_call(const model::Process& /*process*/, const read::Event& event) {
  if (current_.last == 0 || event.depth != 0) return;
  const bool registers = event.call->makes == read::ObjectKind::Mr;
  if (registers ? ++set_up_.registrations > set_up_registrations_
                : event.call->makes != read::ObjectKind::Qp && !event.call->has(format::kSetsQpState))
    return;
  set_up_.in_this_gap_ns += std::max<read::Time>(event.end - std::max({event.start, current_.last, set_up_.until}), 0);
  set_up_.until = std::max(set_up_.until, event.end);
}

void Pauses::before_post(const model::Qp& qp, const model::Work& work) {
  if (current_.last != 0) current_.before_posts_ns += take_step(*qp.process, work.posted);
}

void Pauses::completed(const model::Qp& qp, const model::Work& /*work*/, const read::Event& poll,
                       const read::Completion& wc) {
  if (wc.status != IBV_WC_SUCCESS) return;
  const read::Time gap = take_step(*qp.process, {poll.start, poll.site});
  if (gap > longest_delay_) current_.before_late_polls_ns += gap;
}

void Pauses::finished(const model::Process& /*process*/) {
  paces_.push_back(std::exchange(current_, {}));
  set_up_ = {};
}

read::Time Pauses::take_step(const model::Process& process, model::Moment at) {
  const read::Time previous = std::exchange(current_.last, std::max(at.time, current_.last));
  const read::Time set_up = std::min(std::exchange(set_up_.in_this_gap_ns, 0), current_.last - previous);
  // A gap in which traffic was overwritten is no pause.
  if (previous <= process.traffic_whole_from) {
    current_.first = at.time;
    return 0;
  }
  const read::Time gap = current_.last - previous;
  keep_if_long(current_.longest, {gap, at.time, at.site, current_.steps});
  keep_if_long(current_.longest_in_own_code, {gap - set_up, at.time, at.site, current_.steps});
  current_.set_up_ns += set_up;
  ++current_.steps;
  return gap - set_up;
}

}  // namespace rdmatrace::stats
