// Whom a group of waiting processes waits for. Each waits for its peers, which may wait in turn, so the one to blame is
// a process that does not wait.
#include <algorithm>

#include "viewer/rules/hangs/standstill.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

/// A waiter, and the QP on which it waits for one process in particular, if it does.
struct Witness {
  const Waiter* waiter = nullptr;
  const Qp* qp = nullptr;
};

std::string unknown_sender_text(const Waiter& waiter) {
  for (const Qp* qp : waiter.listens_on) {
    if (waits_for_its_peer(*qp)) continue;
    return qp_text(*qp) +
           (qp->srq != 0 || qp->is_datagram() || qp->is_srd ? " takes messages from any peer"
                                                            : " has never carried a message") +
           ", so its sender is unknown";
  }
  return "most of its peers were not waiting";
}

class Search {
 public:
  Search(const Context& context, const Standstill& standstill, const std::set<const Process*>& failed)
      : context_(context), standstill_(standstill), failed_(failed) {
    for (const Waiter& waiter : standstill.waiters) {
      for (const Qp* qp : waiter.listens_on) {
        if (!waits_for_its_peer(*qp)) continue;
        if (qp->peer == nullptr && untraced_.qp == nullptr) untraced_ = {&waiter, qp};
        if (qp->peer != nullptr) awaited_.try_emplace(qp->peer->process, Witness{&waiter, qp});
      }
    }
  }

  Finding explain() {
    const auto is_awaited = [&](const Process* process) { return awaited_.contains(process); };
    const auto has_finished = [](const Process* process) { return process->fate() == Fate::Finished; };
    const bool is_job = standstill_.waiters.front().process->rank().has_value();
    if (Verdict verdict = blame_absent([&](const Process* p) { return is_awaited(p) && !has_finished(p); }))
      return *verdict;
    if (untraced_.qp != nullptr) return unknown_peer(untraced_);
    // With ranks missing, or among a server's clients, one that does not wait may have nothing to do with it.
    const bool knows_everyone = is_job ? context_.job.missing_ranks().empty() : standstill_.members.size() == 2;
    const auto is_suspect = [&](const Process* p) {
      return failed_.contains(p) || (knows_everyone && !has_finished(p));
    };
    if (Verdict verdict = blame_absent(is_suspect)) return *verdict;
    if (Verdict verdict = blame_absent(is_awaited)) return *verdict;
    for (const Waiter& waiter : standstill_.waiters) {
      const auto found = awaited_.find(waiter.process);
      if (found != awaited_.end() && found->second.waiter == &waiter) return within_one_process(found->second);
    }
    if (Verdict verdict = blame_laggard()) return *verdict;
    return nobody_in_particular();
  }

 private:
  /// One with an error of its own is the first suspect, then one that has ended, then one that still ran.
  [[nodiscard]] int suspicion(const Process* process) const {
    return failed_.contains(process) ? 2 : has_gone(*process) ? 1 : 0;
  }

  template <class IsSuspect>
  Verdict blame_absent(const IsSuspect& is_suspect) {
    Processes suspects;
    std::copy_if(standstill_.absent.begin(), standstill_.absent.end(), std::back_inserter(suspects), is_suspect);
    int most = 0;
    for (const Process* each : suspects) most = std::max(most, suspicion(each));
    std::erase_if(suspects, [&](const Process* each) { return suspicion(each) < most; });
    if (suspects.empty()) return std::nullopt;
    std::stable_sort(suspects.begin(), suspects.end(), [&](const Process* a, const Process* b) {
      return context_.job.common_time(*a, a->last_seen) < context_.job.common_time(*b, b->last_seen);
    });
    // If most do something else, it is the few waiters that are out of step.
    if (suspects.size() > 1 && 2 * suspects.size() > standstill_.members.size() && most == 0) return std::nullopt;
    if (most != 0) suspects.resize(1);

    const Process& first = *suspects.front();
    const Witness witness = witness_of(first);
    const bool has_closed = witness.qp != nullptr && witness.qp->peer->closed() && !first.ended_badly() &&
                            is_early(first, witness.qp->peer->closed().value_or(Moment{}).time);
    Finding finding = has_closed && first.fate() != Fate::Finished ? closed_peer(*witness.qp)
                      : has_gone(first)                            ? peer_died(context_, first)
                                                                   : silent_peer(first, witness.qp);
    finding.likely = finding.likely || suspects.size() > 1 || (witness.qp == nullptr && most == 0) ||
                     (finding.has(kIsEnding) && !has_closed && !first.ending().time);
    finding.culprits = suspects;
    return seen_by(witness, std::move(finding));
  }

  [[nodiscard]] const Waiter& longest_waiter() const {
    return *std::max_element(standstill_.waiters.begin(), standstill_.waiters.end(),
                             [](const Waiter& a, const Waiter& b) { return a.quiet_for < b.quiet_for; });
  }

  [[nodiscard]] Witness witness_of(const Process& process) const {
    const auto found = awaited_.find(&process);
    return found != awaited_.end() ? found->second : Witness{&longest_waiter()};
  }

  /// Whether `time` is in the first half of the wait. What fell silent and ended much later did not cause it by ending.
  [[nodiscard]] bool is_early(const Process& process, Time time) const {
    const Waiter& waiter = *witness_of(process).waiter;
    const Time until = context_.job.common_time(*waiter.process, waiter.wait.until.value_or(0));
    const Time began =
        std::max(until - waiter.wait.lasted.value_or(0), context_.job.common_time(process, process.last_progress));
    const Time then = context_.job.common_time(process, time);
    return waiter.wait.until && until - then > then - began;
  }

  /// One that left no record is known to have gone only if a waiter on its host still runs.
  [[nodiscard]] bool has_gone(const Process& process) const {
    if (!process.knows_ending) return false;
    if (const std::optional<Time> end = process.ending().time) return is_early(process, *end);
    const Process& waiter = *witness_of(process).waiter->process;
    return process.fate() == Fate::Unrecorded && waiter.fate() == Fate::Running &&
           model::share_a_clock(process, waiter);
  }

  [[nodiscard]] Finding closed_peer(const Qp& qp) const {
    const Qp& peer = *qp.peer;
    const char* how = peer.drained ? "moved to the error state" : peer.ended_by_reset ? "reset" : "destroyed";
    return {.rule = Rule::PeerGone,
            .reason = fmt::format("the peer, {}, had been {}", qp_text(peer, qp), how),
            .cause = fmt::format("it was {} {}", how,
                                 context_.when_and_where(*peer.process, peer.closed().value_or(Moment{}))),
            .fix = "tell the other end before closing a QP: a waiting receiver is never told by the device",
            .subject = peer.process,
            .blames = peer.process};
  }

  void add_last_send(const Qp& qp, Finding& finding) const {
    const Qp& peer = *qp.peer;
    finding.cause = fmt::format("{} posted {} in all, and {} arrived", qp_text(peer, qp),
                                count_text(peer.counts.messages, "message"), qp.counts.receives_done);
    if (peer.sends.last_post.time != 0) {
      finding.evidence.push_back(fmt::format("its last send{} was posted {}", wr_id_text(peer.sends.last_wr_id),
                                             context_.when_and_where(*peer.process, peer.sends.last_post)));
    }
    if (peer.sends.last_post.time > peer.sends.last_message_time && peer.mix.writes != 0) {
      finding.evidence.emplace_back(
          "that request was no message: a write without immediate data gives its target no completion");
      if (peer.counts.messages == 0) finding.fix = "use IBV_WR_RDMA_WRITE_WITH_IMM, or follow the write with a send";
    }
    finding.likely = !peer.counts.exact || peer.counts.messages != qp.counts.receives_done;
  }

  [[nodiscard]] Finding silent_peer(const Process& other, const Qp* qp) const {
    const std::string name = process_text(other);
    const std::string_view state = state_of(other);
    Finding finding{.rule = Rule::PeerSilent,
                    .reason = fmt::format("its peer, {}, stopped sending", name),
                    .cause = fmt::format("the others waited on their CQs, and {} did not", name),
                    .subject = &other,
                    .blames = &other,
                    .act = "stopped sending at " + context_.when(std::max(other.last_progress, other.trace->start()))};
    if (!state.empty()) finding.act += fmt::format(" and is {}", state);
    if (qp != nullptr) add_last_send(*qp, finding);
    finding.evidence.push_back(last_action_text(context_, other));
    if (other.fate() == Fate::Unrecorded) {
      finding.evidence.emplace_back("it left no record of its end, so the trace does not tell when that was");
    } else if (const std::optional<Time> end = other.ending().time) {
      finding.evidence.push_back(fmt::format("it {} at {}", ended_text(other), context_.when(*end)));
    }
    const read::ProcessInfo& info = other.trace->process();
    finding.fix =
        state == "stopped" ? fmt::format(
                                 "find who stopped it, with a signal or a debugger; `kill -CONT {}` on {} "
                                 "lets it go on",
                                 info.pid, base::printable(info.host))
        : other.fate() == Fate::Running
            ? fmt::format("see what it does now, with `gdb -p {}` or `py-spy dump -p {}` on {}", info.pid, info.pid,
                          base::printable(info.host))
            : fmt::format("read the output of {}, and look at what its program does after that last call", name);
    return finding;
  }

  [[nodiscard]] Finding within_one_process(const Witness& witness) const {
    const Qp& qp = *witness.qp;
    if (qp.peer->closed()) return seen_by(witness, closed_peer(qp));
    const bool was_sent = qp.peer->counts.messages > qp.counts.receives_done;
    Finding finding{
        .rule = Rule::PeerSilent,
        .reason = fmt::format("its peer, {}, {}", qp_text(*qp.peer),
                              was_sent ? "sent a message that was never polled" : "sent nothing more"),
        .fix = was_sent ? "check which CQ that receive completes on, and on UC whether the network lost the message"
                        : "find why the program does not post the send that it waits for",
        .culprits = Processes{qp.process}};
    add_last_send(qp, finding);
    return seen_by(witness, std::move(finding));
  }

  [[nodiscard]] Finding unknown_peer(const Witness& witness) const {
    const Qp& qp = *witness.qp;
    Finding finding{
        .rule = Rule::Hang,
        .reason = "no message came",
        .cause = fmt::format("{} had come on that QP before", count_text(qp.counts.receives_done, "message")),
        .fix = "look at what the sender was doing; trace it too, and diagnose both together",
        .likely = true};
    if (qp.dest_qp_num) finding.evidence.push_back(untraced_peer_text(context_, qp));
    return seen_by(witness, std::move(finding));
  }

  /// In a ring in which all wait, the one that took messages in and passed none on is out of step. That shows only if
  /// each waits for peers that are known, and all the rest have sent at least as many messages as they received.
  [[nodiscard]] Verdict blame_laggard() const {
    const Process* laggard = nullptr;
    int64_t deficit = 0;
    for (const Waiter& waiter : standstill_.waiters) {
      if (waiter.process->qps_left_out != 0) return std::nullopt;
      const bool knows_its_peers =
          !waiter.listens_on.empty() &&
          std::ranges::all_of(waiter.listens_on, [](const Qp* qp) { return waits_for_its_peer(*qp); });
      int64_t balance = 0;
      for (const auto& qp : waiter.process->qps) balance += qp->counts.messages - qp->counts.receives_done;
      if (!knows_its_peers || (balance < 0 && laggard != nullptr)) return std::nullopt;
      if (balance < 0) std::tie(laggard, deficit) = std::pair(waiter.process, -balance);
    }
    if (standstill_.waiters.size() < 3 || laggard == nullptr || !awaited_.contains(laggard)) return std::nullopt;
    const Witness witness = witness_of(*laggard);
    Finding finding = silent_peer(*laggard, witness.qp);
    finding.evidence.push_back(
        fmt::format("it polls too, but it alone has sent fewer messages than it received, by {}", deficit));
    finding.likely = true;
    finding.culprits = Processes{laggard};
    return seen_by(witness, std::move(finding));
  }

  [[nodiscard]] Finding nobody_in_particular() const {
    const Waiter& waiter = longest_waiter();
    const bool all_wait = standstill_.absent.empty() && standstill_.members.size() > 1;
    return seen_by(
        {&waiter},
        {.rule = Rule::Hang,
         .reason = all_wait ? "so do all the others, and the trace does not tell which of them should have sent"
                            : "no message came, and the trace does not tell who should have sent one",
         .cause =
             all_wait ? "every process waits for a message, and none has one under way" : unknown_sender_text(waiter),
         .fix = "compare the stacks of the processes, to find the step at which one of them should have sent",
         .likely = true});
  }

  [[nodiscard]] Finding seen_by(const Witness& witness, Finding finding) const {
    const Waiter& waiter = *witness.waiter;
    const Work* receive = witness.qp != nullptr ? witness.qp->receive_queue().oldest_awaited() : nullptr;
    finding.symptom = fmt::format("the process waits for {}{}", receive != nullptr ? work_text(*receive) : "a message",
                                  witness.qp != nullptr ? " on " + qp_text(*witness.qp) : "");
    finding.evidence.push_back(fmt::format("{} {}", process_text(*waiter.process), waiter.wait.text()));
    finding.process = waiter.process;
    finding.qp = witness.qp;
    finding.at = waiter.wait.at;
    finding.noticed = waiter.process->last_progress;
    finding.is_wait = true;
    finding.is_cut_short = !waiter.wait.until;
    for (const Waiter& each : standstill_.waiters) finding.sufferers.push_back(each.process);
    return finding;
  }

  const Context& context_;
  const Standstill& standstill_;
  const std::set<const Process*>& failed_;
  std::map<const Process*, Witness> awaited_;  // Who waits for each process in particular.
  Witness untraced_;                           // One that waits for a peer with no trace.
};

}  // namespace

Finding explain_standstill(const Context& context, const Standstill& standstill,
                           const std::set<const Process*>& failed) {
  return Search(context, standstill, failed).explain();
}

}  // namespace rdmatrace::rules
