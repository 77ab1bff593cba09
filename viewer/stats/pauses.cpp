#include "viewer/stats/pauses.hpp"

#include <algorithm>
#include <utility>

namespace rdmatrace::stats {

void Pauses::before_post(const model::Qp& qp, const model::Work& work) {
  if (current_.last != 0) current_.before_posts_ns += take_step(*qp.process, work.posted);
}

void Pauses::completed(const model::Qp& qp, const model::Work& /*work*/, const read::Event& poll,
                       const read::Completion& wc) {
  if (wc.status != IBV_WC_SUCCESS) return;
  const read::Time gap = take_step(*qp.process, {poll.start, poll.site});
  if (gap > longest_delay_) current_.before_late_polls_ns += gap;
}

void Pauses::finished(const model::Process& /*process*/) { paces_.push_back(std::exchange(current_, {})); }

read::Time Pauses::take_step(const model::Process& process, model::Moment at) {
  const read::Time previous = std::exchange(current_.last, std::max(at.time, current_.last));
  // A gap in which traffic was overwritten is no pause.
  if (previous <= process.traffic_whole_from) {
    current_.first = at.time;
    return 0;
  }
  const read::Time gap = current_.last - previous;
  if (gap > current_.longest.back().duration_ns) {
    current_.longest.back() = {gap, at.time, at.site, current_.steps};
    std::ranges::sort(current_.longest, std::greater{}, &Pause::duration_ns);
  }
  ++current_.steps;
  return gap;
}

}  // namespace rdmatrace::stats
