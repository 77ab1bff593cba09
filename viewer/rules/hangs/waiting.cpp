#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {
namespace {

using State = config::Activity::State;

bool is_in_use(const model::Cq& cq) { return !cq.life.ended && !cq.qps.empty() && !cq.is_hidden; }

/// The CQs on which the program itself may wait. Where a library sets up its connections over datagrams, a thread of
/// its own arms and polls their CQs whatever the program does.
std::vector<const model::Cq*> programs_cqs(const Process& process) {
  const auto is_datagram = [](const auto& qp) { return qp->is_datagram(); };
  const bool has_connections = !process.knows(kAllQueues) || !std::ranges::all_of(process.qps, is_datagram);
  std::vector<const model::Cq*> cqs;
  for (const auto& [id, cq] : process.cqs) {
    const bool only_datagrams = !cq.qps.empty() && std::ranges::all_of(cq.qps, is_datagram);
    if (!has_connections || !only_datagrams) cqs.push_back(&cq);
  }
  return cqs;
}

/// Completes a wait in which the process sleeps from `wait.at` on.
std::optional<Wait> asleep(const Process& process, Wait wait) {
  if (wait.cqs.empty()) return std::nullopt;
  const Time since = std::max(wait.at.time, process.last_progress);
  wait.until = process.known_until();
  if (wait.until) wait.lasted = *wait.until - since;
  // A thread may wait for events all along, while another goes on with other work.
  wait.is_long = wait.lasted ? wait.lasted >= stuck_after(process) : process.last_action.at.time <= since;
  return wait;
}

std::optional<Wait> blocked_wait(const Process& process) {
  Wait wait{.how = Wait::How::Blocks};
  for (const Call& call : process.unfinished) {
    if (!call.is(CallId::ibv_get_cq_event)) continue;
    if (call.at.time > wait.at.time) wait.at = call.at;
    for (const auto& [id, cq] : process.cqs) {
      if (cq.channel == call.object && is_in_use(cq)) wait.cqs.push_back(&cq);
    }
  }
  return asleep(process, wait);
}

std::optional<Wait> outside_wait(const Process& process) {
  Wait wait{.how = Wait::How::Outside};
  for (const model::Cq* cq : programs_cqs(process)) {
    const Time armed = cq->last_notify.time;
    // Some libraries arm a CQ once, and then poll it without ever taking the event.
    // Others take the event, arm the CQ again, and then poll what the event was for.
    const bool polled_on = cq->last_completion > armed + (cq->last_event != 0 ? kWindDown : 0) ||
                           cq->last_empty_poll.time > armed + kWindDown;
    if (cq->channel == 0 || armed <= cq->last_event || polled_on || !is_in_use(*cq)) continue;
    wait.cqs.push_back(cq);
    if (cq->last_notify.time > wait.at.time) wait.at = cq->last_notify;
  }
  return asleep(process, wait);
}

std::optional<Wait> polling_wait(const Process& process) {
  const std::vector<const model::Cq*> polled = programs_cqs(process);
  Wait wait;
  for (const model::Cq* cq : polled) {
    if (cq->last_empty_poll.time > wait.at.time) wait.at = cq->last_empty_poll;
  }
  const Time lasted = wait.at.time - process.last_progress;
  if (lasted <= 0 || process.last_progress == 0) return std::nullopt;
  // It stopped polling and went on to other things. Giving up and leaving is still part of the wait.
  const Time afterwards = process.known_until().value_or(wait.at.time) - wait.at.time;
  if (afterwards > std::max(lasted, kStuckAfter)) return std::nullopt;
  std::ranges::copy_if(polled, std::back_inserter(wait.cqs), [&](const model::Cq* cq) {
    return cq->last_empty_poll.time >= process.last_progress + lasted / 2;
  });
  wait.until = wait.at.time;
  wait.lasted = lasted;
  wait.is_long = lasted >= stuck_after(process);
  return wait;
}

}  // namespace

std::string Wait::text() const {
  const std::string names = cqs.size() == 1 ? object_name(cqs.front()->id) : count_text(cqs.size(), "CQ");
  const std::string duration = lasted ? " for " + duration_text(*lasted) : " until it was killed";
  if (how == How::Watched) return fmt::format("waited{}{}", call.empty() ? "" : " in " + call, duration);
  if (how == How::Polls) return fmt::format("polled {} and found nothing{}", names, duration);
  if (how == How::Blocks) return fmt::format("was blocked in ibv_get_cq_event on {}{}", names, duration);
  return fmt::format("waited for an event of {}{}, most likely in poll(2) or epoll", names, duration);
}

const Qp* Waiter::asking() const {
  const auto found = std::ranges::find_if(listens_on, [](const Qp* qp) { return model::awaits_reply(*qp); });
  return found != listens_on.end() && !process->rank() ? *found : nullptr;
}

std::string Waiter::request_text() const {
  const Qp& qp = *asking();
  const std::string peer = qp.connection != nullptr ? " to " + qp.connection->peer.text() : "";
  if (!wait.until) return fmt::format("sent a request{}, and received nothing until it was killed", peer);
  const std::string lasted = duration_text(*wait.until - qp.asked);
  return process->fate() == Fate::Running
             ? fmt::format("sent a request{} {} ago, and has received nothing since", peer, lasted)
             : fmt::format("sent a request{}, and received nothing for {}", peer, lasted);
}

std::optional<Wait> wait_of(const Process& process) {
  if (!process.knows(kFinalState) || !process.knows(kDataPath) || process.is_stopped() ||
      process.fate() == Fate::Finished || process.fate() == Fate::Crashed)
    return std::nullopt;
  const std::optional<Wait> polling = polling_wait(process);
  std::optional<Wait> sleeping = blocked_wait(process);
  if (!sleeping) sleeping = outside_wait(process);
  // Many programs poll for a while, and then go to sleep.
  const bool polls_on =
      polling && polling->is_long && (!sleeping || !sleeping->is_long || polling->at.time > sleeping->at.time);
  return sleeping && !polls_on ? sleeping : polling;
}

std::optional<Wait> unarmed_wait(const Process& process) {
  if (process.fate() != Fate::GaveUp) return std::nullopt;
  Wait wait{.how = Wait::How::Outside, .at = {process.last_seen, process.last_action.at.site}};
  for (const auto& [id, cq] : process.cqs) {
    const model::LiveObject* channel = find_in(process.live, cq.channel);
    const bool is_own =
        channel != nullptr && channel->maker != nullptr && channel->maker->id == CallId::ibv_create_comp_channel;
    if (is_own && is_in_use(cq) && !cq.is_armed()) wait.cqs.push_back(&cq);
  }
  const std::optional<Wait> sleeping = asleep(process, wait);
  return sleeping && sleeping->is_long ? sleeping : std::nullopt;
}

Finding& add_wait(Findings& findings, const Process& process, Moment at, Finding finding) {
  finding.noticed = std::max(at.time, process.last_progress);
  finding.is_wait = true;
  // Whatever waits for a stopped process is a view of that one fault, even while it is only a warning.
  if (finding.follows_process != nullptr && finding.follows_process->is_stopped())
    finding.subject = finding.follows_process;
  return add(findings, process, at, std::move(finding));
}

bool holds_a_message(const Qp& qp) {
  const Qp* peer = qp.peer;
  return peer != nullptr && peer->was_acknowledged() && peer->counts.exact && qp.counts.exact && !peer->failure &&
         peer->counts.messages > qp.counts.receives_done && peer->counts.sends_done == peer->counts.signalled;
}

std::vector<const Qp*> listening_qps(const Process& process, const Wait& wait) {
  std::vector<const Qp*> qps;
  for (const auto& qp : process.qps) {
    const bool was_open = qp->connected && !(qp->closed() && qp->closed().value_or(Moment{}).time < wait.at.time) &&
                          !(qp->failure && qp->failure->first_time < process.last_progress);
    const bool has_receives = qp->srq != 0 ? qp->receive_queue().oldest_awaited() != nullptr || !process.knows(kTraffic)
                                           : qp->counts.receives > qp->counts.receives_done;
    if (wait.is_on(qp->recv_cq) && was_open && has_receives && qp->counts.exact && qp->peer != qp.get())
      qps.push_back(qp.get());
  }
  return qps;
}

std::string_view state_of(const Process& process) {
  if (!process.activity) return "";
  const State state = process.activity->state;
  if (state == State::Stopped) return "stopped";
  const std::optional<Wait> wait = polling_wait(process);
  if (wait && process.activity->seen_ns - wait->at.time < kStillSpinning) return "spinning";
  if (state == State::OnCpu)
    return process.activity->seen_ns - process.last_progress < kStillSpinning ? "working" : "computing";
  return state == State::Sleeping ? "sleeping" : state == State::InKernel ? "in the kernel" : "";
}

}  // namespace rdmatrace::rules
