#include "viewer/stats/pauses.hpp"

#include <utility>

namespace rdmatrace::stats {

void Pauses::before_post(const model::Qp& qp, const model::Work& work) {
  if (last_traffic_ != 0) note_traffic(*qp.process, work.posted.time);
}

void Pauses::completed(const model::Qp& qp, const model::Work& /*work*/, const read::Event& poll,
                       const read::Completion& wc) {
  if (wc.status == IBV_WC_SUCCESS) note_traffic(*qp.process, poll.start);
}

void Pauses::finished(const model::Process& /*process*/) {
  longest_.push_back(std::exchange(current_, {}));
  last_traffic_ = 0;
}

void Pauses::note_traffic(const model::Process& process, read::Time time) {
  // A gap in which traffic was overwritten is no pause.
  if (last_traffic_ > process.traffic_whole_from && time - last_traffic_ > current_.duration_ns)
    current_ = {time - last_traffic_, time};
  last_traffic_ = time;
}

}  // namespace rdmatrace::stats
