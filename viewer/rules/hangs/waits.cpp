// Processes that wait for a message. Each waits for its peers, which may wait in turn: the one at the end of that
// chain is to blame, and the others only suffer. No clock is needed to find it.
#include <algorithm>
#include <csignal>
#include <set>
#include <utility>

#include "viewer/rules/hangs/waiting.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using How = read::Ending::How;

struct Waiter {
  std::optional<Wait> wait;
  std::vector<const Qp*> listens_on;
  std::vector<const Qp*> awaited_by;  // Other processes' QPs that wait for this one.
  bool is_claimed = false;
};

/// Whether `process` went, at a time that is unknown, while `other` lived on. A launcher that loses one rank sends
/// SIGTERM to the rest, which a rank that was still there would have recorded.
bool has_vanished(const Process& process, const Process& other) {
  if (process.ending().how != How::Unknown) return false;
  if (other.ending().how == How::Running) return model::share_a_clock(process, other);
  const bool was_told_to_stop = other.ending().how == How::Signal && other.ending().status == SIGTERM;
  return was_told_to_stop && process.rank() && other.rank() && process.trace->process().records_signals;
}

class WaitGraph {
 public:
  WaitGraph(const Context& context, Findings& findings)
      : context_(context), findings_(findings), waiters_(context.job.processes().size()) {
    // A process that has an error of its own waits because of that.
    std::set<const Process*> explained;
    for (const Finding& finding : findings) {
      if (finding.severity != Severity::Error || finding.noticed < finding.process->last_progress) continue;
      explained.insert(finding.process);
      explained.insert(finding.sufferers.begin(), finding.sufferers.end());
    }
    for (const Process& process : context.job.processes()) {
      Waiter& waiter = waiters_[process.index];
      if (!explained.contains(&process)) waiter.wait = wait_of(process);
      if (!waiter.wait) continue;
      waiter.listens_on = listening_qps(process, *waiter.wait);
      // Killed at an unknown time, it may have died before its peer's message came.
      if (!waiter.wait->lasted)
        std::erase_if(waiter.listens_on, [](const Qp* qp) {
          return qp->peer != nullptr && qp->peer->counts.messages > qp->counts.receives_done;
        });
      for (const Qp* qp : waiter.listens_on) {
        if (qp->peer != nullptr && qp->peer->process != &process)
          waiters_[qp->peer->process->index].awaited_by.push_back(qp);
      }
    }
  }

  void explain() {
    std::vector<const Process*> idle;
    for (const Process& process : context_.job.processes()) {
      if (waiters_[process.index].listens_on.empty() && !waiters_[process.index].awaited_by.empty())
        idle.push_back(&process);
    }
    // One that finished well is the last suspect.
    const auto finished = [](const Process* p) { return p->ending().how == How::Exit && p->ending().status == 0; };
    std::stable_sort(idle.begin(), idle.end(),
                     [](const Process* a, const Process* b) { return a->last_seen < b->last_seen; });
    for (const Process* process : idle) {
      if (!finished(process)) blame(*process, idle.size() > 1);
    }
    each_unclaimed([&](const Qp& qp) {
      if (qp.peer == nullptr) report(qp, unknown_peer(qp));
    });
    for (const Process* process : idle) {
      if (finished(process)) blame(*process, idle.size() > 1);
    }
    each_unclaimed([&](const Qp& qp) {
      if (qp.peer->process == qp.process) report(qp, silent_peer(qp));
    });
    each_unclaimed([&](const Qp& qp) { break_cycle(qp); });
  }

 private:
  template <class Visit>
  void each_unclaimed(const Visit& visit) {
    for (const Waiter& waiter : waiters_) {
      for (const Qp* qp : waiter.listens_on) {
        if (!waiter.is_claimed) visit(*qp);
      }
    }
  }

  /// `first`, and all that wait for it through any chain.
  std::vector<const Process*> claim(const Process& first) {
    std::vector<const Process*> claimed = {&first};
    waiters_[first.index].is_claimed = true;
    for (size_t next = 0; next < claimed.size(); ++next) {
      for (const Qp* qp : waiters_[claimed[next]->index].awaited_by) {
        if (!std::exchange(waiters_[qp->process->index].is_claimed, true)) claimed.push_back(qp->process);
      }
    }
    return claimed;
  }

  void blame(const Process& culprit, bool has_rivals) {
    for (const Qp* qp : waiters_[culprit.index].awaited_by) {
      if (waiters_[qp->process->index].is_claimed) continue;
      Finding finding = has_gone(*qp) ? gone_peer(*qp) : silent_peer(*qp);
      finding.likely = finding.likely ||
                       (finding.rule == Rule::PeerGone && !culprit.ending().time && !qp->peer->life.ended) ||
                       (has_rivals && waiters_[qp->process->index].listens_on.size() > 1);
      report(*qp, std::move(finding));
    }
  }

  [[nodiscard]] const Wait& wait_at(const Qp& qp) const {
    return *waiters_[qp.process->index].wait;
  }  // NOLINT(bugprone-unchecked-optional-access): only waiters listen.

  /// A peer that fell silent and was killed much later did not cause the wait by dying.
  [[nodiscard]] bool has_gone(const Qp& qp) const {
    const Qp& peer = *qp.peer;
    const Wait& wait = wait_at(qp);
    const std::optional<Moment> closed = peer.drained ? peer.drained : peer.life.ended;
    const std::optional<Time> end = closed ? closed->time : peer.process->ending().time;
    if (!peer.process->sees_end || !wait.lasted) return false;
    if (!end) return has_vanished(*peer.process, *qp.process);
    const Time waited_until = model::on_clock_of(peer, qp, wait.blocks ? wait.at.time + *wait.lasted : wait.at.time);
    return waited_until - *end > *end - std::max(peer.process->last_progress, waited_until - *wait.lasted);
  }

  [[nodiscard]] Finding gone_peer(const Qp& qp) const {
    const Qp& peer = *qp.peer;
    if (peer.process->ending().how != How::Running &&
        !(peer.life.ended && peer.process->last_progress > peer.life.ended->time))
      return peer_died(context_, *peer.process);
    const Moment closed = peer.drained ? *peer.drained : peer.life.ended.value_or(Moment{});
    return {.rule = Rule::PeerGone,
            .reason = fmt::format("the peer, {}, had been closed", qp_text(peer, qp)),
            .cause = fmt::format("it was {} {}", peer.drained ? "moved to the error state" : "destroyed",
                                 context_.when_and_where(*peer.process, closed)),
            .fix = "tell the other end before closing a QP: a waiting receiver is never told by the device",
            .subject = peer.process,
            .blames = peer.process};
  }

  [[nodiscard]] Finding silent_peer(const Qp& qp) const {
    const Qp& peer = *qp.peer;
    const Process& other = *peer.process;
    const bool is_local = &other == qp.process;
    Finding finding{.rule = Rule::PeerSilent,
                    .reason = is_local ? fmt::format("its peer, {}, sent nothing more", qp_text(peer))
                                       : fmt::format("its peer, {}, stopped sending", process_text(other)),
                    .fix = is_local ? "find why the program does not post the send that it waits for"
                                    : fmt::format("look at what {} was doing, not at those that waited for it",
                                                  process_text(other))};
    finding.cause = fmt::format("{} posted {} in all, and {} arrived", qp_text(peer, qp),
                                count_text(peer.counts.messages, "message"), qp.counts.receives_done);
    if (peer.sends.last_post.time != 0)
      finding.evidence.push_back(fmt::format("its last send had wr_id {}, and was posted {}", peer.sends.last_wr_id,
                                             context_.when_and_where(other, peer.sends.last_post)));
    finding.likely = !peer.counts.exact || peer.counts.messages != qp.counts.receives_done;
    if (is_local) return finding;
    finding.evidence.push_back(last_action_text(context_, other));
    finding.evidence.push_back(
        other.ending().how == How::Unknown
            ? "it ended without a record, as after SIGKILL, then or later"
            : fmt::format("it {}{}",
                          other.ending().how == How::Running  ? "is "
                          : other.ending().how == How::Signal ? "was "
                                                              : "",
                          describe::ending_text(*other.trace)) +
                  (other.ending().time ? " at " + context_.when(other.ending().time.value_or(0)) : ""));
    finding.subject = &other;
    finding.blames = &other;
    return finding;
  }

  [[nodiscard]] Finding unknown_peer(const Qp& qp) const {
    Finding finding{
        .rule = Rule::Hang,
        .reason = "no message came",
        .cause = fmt::format("{} had come on that QP before", count_text(qp.counts.receives_done, "message")),
        .fix = "look at what the sender was doing; trace it too, and diagnose both together",
        .likely = true};
    if (qp.dest_qp_num) finding.evidence.push_back(untraced_peer_text(context_, qp));
    return finding;
  }

  /// One whose wait was cut short, while another's went on, only seems to be part of a cycle.
  bool blame_first_to_die(const std::vector<const Process*>& members) {
    const auto lasted = [&](const Process* process) {
      return waiters_[process->index].wait.value_or(Wait{}).lasted.value_or(0);
    };
    const auto [first, last] = std::minmax_element(
        members.begin(), members.end(), [&](const Process* a, const Process* b) { return lasted(a) < lasted(b); });
    const Process& dead = **first;
    if (dead.ending().how == How::Running || lasted(&dead) >= stuck_after(dead) ||
        lasted(*last) < 2 * lasted(&dead) + stuck_after(dead))
      return false;
    waiters_[dead.index].is_claimed = true;
    for (const Qp* qp : waiters_[dead.index].awaited_by) {
      if (waiters_[qp->process->index].is_claimed) continue;
      Finding finding = peer_died(context_, dead);
      finding.likely = !dead.ending().time;
      report(*qp, std::move(finding));
    }
    return true;
  }

  /// All wait for one another. One that has sent less, for what it received, than any other is out of step.
  void break_cycle(const Qp& start) {
    std::vector<const Process*> members = claim(*start.process);
    for (const Process* member : members) waiters_[member->index].is_claimed = false;
    if (blame_first_to_die(members)) return;
    const auto balance = [](const Process* process) {
      uint64_t sum = 0;
      for (const auto& qp : process->qps) sum += qp->counts.messages - qp->counts.receives_done;
      return static_cast<int64_t>(sum);
    };
    std::vector<std::pair<int64_t, size_t>> balances;
    balances.reserve(members.size());
    for (const Process* member : members) balances.emplace_back(balance(member), member->index);
    std::sort(balances.begin(), balances.end());
    Waiter& laggard = waiters_[balances.front().second];
    if (balances.size() > 2 && balances[0].first < balances[1].first && !laggard.awaited_by.empty()) {
      laggard.is_claimed = true;
      const size_t before = findings_.size();
      blame(context_.job.processes()[balances.front().second], false);
      for (size_t i = before; i < findings_.size(); ++i) findings_[i].likely = true;
      return;
    }
    Finding finding = silent_peer(start);
    finding.reason = fmt::format("its peer, {}, waits too", process_text(*start.peer->process));
    finding.cause = "each waits for a message from another, and none has one under way; " + finding.cause;
    finding.fix = "find the step of the protocol at which one of them should have sent";
    finding.blames = nullptr;
    report(start, std::move(finding));
  }

  void report(const Qp& qp, Finding finding) {
    const Process& process = *qp.process;
    const Wait& wait = wait_at(qp);
    const std::vector<const Process*> all = claim(process);
    if (std::none_of(all.begin(), all.end(),
                     [&](const Process* each) { return waiters_[each->index].wait.value_or(Wait{}).is_long; }))
      return;
    if (std::max(wait.at.time, end_of(process).value_or(0)) < context_.job.since()) return;
    const Work* receive = oldest_receive(qp);
    finding.symptom = fmt::format("the process waits for {} on {}",
                                  receive != nullptr ? work_text(*receive) : "a message", qp_text(qp));
    finding.evidence.push_back(fmt::format("{} {}", process_text(process), wait.text()));
    finding.likely = finding.likely || !wait.lasted;
    // A service that sleeps until it is told to stop looks just like this.
    const read::Ending& ending = process.ending();
    if (wait.blocks && !process.rank() && ending.how == How::Signal && ending.status == SIGTERM) {
      finding.severity = Severity::Warning;
      finding.likely = true;
    }
    if (finding.blames != nullptr) finding.culprits = Processes{finding.blames};
    finding.process = &process;
    finding.qp = &qp;
    finding.at = wait.at;
    finding.noticed = process.last_progress;
    finding.is_wait = true;
    finding.is_cut_short = !wait.lasted;
    finding.sufferers.assign(all.begin() + 1, all.end());
    findings_.push_back(std::move(finding));
  }

  const Context& context_;
  Findings& findings_;
  std::vector<Waiter> waiters_;  // By process.
};

}  // namespace

void find_waits(const Context& context, Findings& findings) { WaitGraph(context, findings).explain(); }

}  // namespace rdmatrace::rules
