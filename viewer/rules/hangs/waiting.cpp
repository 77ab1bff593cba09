#include "viewer/rules/hangs/waiting.hpp"

#include <algorithm>

#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using How = read::Ending::How;

std::optional<Wait> blocked_wait(const Process& process) {
  if (process.ending().how == How::Exit) return std::nullopt;
  Wait wait{.cqs = {}, .at = {}, .blocks = true, .lasted = {}};
  for (const Call& call : process.unfinished) {
    if (!call.is(CallId::ibv_get_cq_event)) continue;
    if (call.at.time > wait.at.time) wait.at = call.at;
    for (const auto& [id, cq] : process.cqs) {
      if (cq.channel == call.object && !cq.life.ended && !cq.qps.empty()) wait.cqs.push_back(&cq);
    }
  }
  if (wait.cqs.empty()) return std::nullopt;
  if (const std::optional<Time> end = end_of(process))
    wait.lasted = *end - std::max(wait.at.time, process.last_progress);
  // A thread may wait for events all along, while another goes on with other work.
  const bool is_last_word = process.last_action.at.time <= std::max(wait.at.time, process.last_progress);
  wait.is_long = wait.lasted ? wait.lasted >= stuck_after(process) : is_last_word;
  return wait;
}

std::optional<Wait> polling_wait(const Process& process) {
  Wait wait;
  for (const auto& [id, cq] : process.cqs) {
    if (cq.last_empty_poll.time > wait.at.time) wait.at = cq.last_empty_poll;
  }
  const Time lasted = wait.at.time - process.last_progress;
  if (lasted <= 0 || process.last_progress == 0) return std::nullopt;
  for (const auto& [id, cq] : process.cqs) {
    if (cq.last_empty_poll.time >= process.last_progress + lasted / 2) wait.cqs.push_back(&cq);
  }
  // It gave up and went on to other things. Giving up and leaving is part of the hang.
  const Time afterwards = end_of(process).value_or(process.last_seen) - wait.at.time;
  if (afterwards > std::max(lasted, kSecond) && process.ending().how != How::Unknown) return std::nullopt;
  wait.lasted = lasted;
  wait.is_long = lasted >= stuck_after(process);
  return wait;
}

}  // namespace

std::string Wait::text() const {
  const std::string names = cqs.size() == 1 ? object_name(cqs.front()->id) : count_text(cqs.size(), "CQ");
  const std::string duration = lasted ? " for " + base::duration_text(*lasted) : " until it was killed";
  return (blocks ? "was blocked in ibv_get_cq_event on " : "polled in vain on ") + names + duration;
}

std::optional<Time> end_of(const Process& process) {
  if (process.ending().how != How::Running || process.trace->has(format::kPacked)) return process.ending().time;
  return process.trace->read_at();
}

std::optional<Wait> wait_of(const Process& process) {
  const read::Ending& ending = process.ending();
  if (!process.sees_end || !process.sees_traffic || ending.how == How::Exec || ending.fault_address)
    return std::nullopt;
  if (ending.how == How::Exit && ending.status == 0) return std::nullopt;
  const std::optional<Wait> polling = polling_wait(process);
  const std::optional<Wait> blocked = blocked_wait(process);
  // Many programs poll for a while, and then go to sleep.
  const bool polls_on =
      polling && polling->is_long && (!blocked || !blocked->is_long || polling->at.time > blocked->at.time);
  return blocked && !polls_on ? blocked : polling;
}

const Work* oldest_receive(const Qp& qp) { return qp.receive_queue().oldest_awaited(); }

std::vector<const Qp*> listening_qps(const Process& process, const Wait& wait) {
  std::vector<const Qp*> qps;
  for (const auto& qp : process.qps) {
    const bool is_awaited =
        std::any_of(wait.cqs.begin(), wait.cqs.end(), [&](const model::Cq* cq) { return cq->id == qp->recv_cq; });
    const bool was_open = qp->connected && !qp->failure && !qp->life.ended_before(wait.at.time) &&
                          !(qp->drained && qp->drained->time < wait.at.time);
    const bool has_receives =
        qp->srq != 0 ? oldest_receive(*qp) != nullptr : qp->counts.receives > qp->counts.receives_done;
    if (is_awaited && was_open && has_receives && qp->counts.exact) qps.push_back(qp.get());
  }
  return qps;
}

}  // namespace rdmatrace::rules
