#include "viewer/model/qp.hpp"

#include "viewer/model/process.hpp"

namespace rdmatrace::model {

const Work* WorkQueue::oldest_awaited() const {
  const auto all = pending.items();
  const auto found = std::find_if(all.begin(), all.end(), [](const Work& work) { return work.is_signalled; });
  return found != all.end() ? &*found : nullptr;
}

void WorkQueue::drop_posted_by(Time time) {
  while (!pending.empty() && pending[0].posted.time <= time) pending.pop(1);
}

const QpFailure* Qp::first_error() const {
  for (const SrdError& error : srd_errors) {
    if (error.first.wc.status != IBV_WC_RNR_RETRY_EXC_ERR) return &error.first;
  }
  return failure.get();
}

const Qp* Qp::inherited_from() const {
  if (!life.adopted || process->parent == nullptr) return nullptr;
  const auto& all = process->parent->qps;
  const auto found = std::find_if(all.rbegin(), all.rend(), [&](const auto& each) {
    return each->qp_num == qp_num && each->life.made.time <= life.made.time;
  });
  return found != all.rend() ? found->get() : nullptr;
}

const Qp* Qp::earlier_life() const {
  if (!follows_reset) return nullptr;
  const auto found = std::ranges::find_if(process->qps, [&](const auto& other) {
    return other->id == id && other->ended_by_reset && other->life.ended->time == life.made.time;
  });
  return found != process->qps.end() ? found->get() : nullptr;
}

const Port* Qp::own_port() const { return process->port(context, port); }

const WorkQueue& Qp::receive_queue() const {
  const Srq* shared = srq != 0 ? find_in(process->srqs, srq) : nullptr;
  return shared != nullptr ? shared->receives : receives;
}

const Counts& Qp::receive_counts() const {
  const Srq* shared = srq != 0 ? find_in(process->srqs, srq) : nullptr;
  return shared != nullptr ? shared->counts : counts;
}

std::optional<uint32_t> Qp::signalled_outstanding_before(const Work& send) const {
  // Until a completion has been seen since the overwritten traffic, old requests would be counted as still there.
  const Time whole_from = process->lost_until[kTraffic];
  const uint32_t outstanding = send.signalled_index - sends.drift - sends.done;
  const bool is_known = sends.guessed == 0 && (whole_from == 0 || (sends.last_success > whole_from && !is_srd));
  return is_known && outstanding < WorkQueue::kMaxPending ? std::optional(outstanding) : std::nullopt;
}

}  // namespace rdmatrace::model
