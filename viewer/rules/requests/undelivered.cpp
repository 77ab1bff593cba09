// Datagrams that reached no QP at all. Protocols over UD expect to lose some, so one lost datagram is no finding.
#include <csignal>

#include "viewer/rules/requests/datagrams.hpp"

namespace rdmatrace::rules {
namespace {

using How = read::Ending::How;

constexpr uint32_t kLastManagementQp = 1;
constexpr uint32_t kMulticastQp = 0xffffff;
constexpr size_t kWaitersKept = 1024;

bool got_nothing(const Qp& qp) { return qp.counts.exact && qp.counts.receives_done == 0 && !qp.failure; }

bool looked_after(const Qp& waiter, const Sent& sent) {
  if (!model::share_a_clock(*waiter.process, *sent.sender->process)) return last_look(waiter) != 0;
  const Time time = sent.flow->last.posted.time;
  return waiter.life.made.time <= time && last_look(waiter) > time + kDatagramFlightTime;
}

/// No traced QP has the flow's address and number, and `waiter` has one of the two.
Verdict misaddressed(const Sent& sent, const model::Path& path, const Qp& waiter) {
  const Qp& sender = *sent.sender;
  const uint32_t number = sent.flow->last.request.remote_qpn;
  const std::optional<bool> is_there = model::leads_to(path, waiter);
  if (!is_there || *is_there == (waiter.qp_num == number) || !looked_after(waiter, sent) ||
      waiter.process->trace->process().job != sender.process->trace->process().job)
    return std::nullopt;
  const std::string name = qp_text(waiter, sender);
  Finding finding{.rule = Rule::UdUndelivered,
                  .evidence = {name + " had receives posted, polled for them and got nothing"},
                  .likely = true,
                  .culprits = Processes{sender.process}};
  if (*is_there) {
    finding.reason = fmt::format("no traced process has a QP {} at {}", hex_text(number), path_text(path));
    finding.cause =
        fmt::format("remote_qpn is {}, but the QP that waits at that address is {}", hex_text(number), name);
    finding.fix = fmt::format("set remote_qpn to {}; check how the numbers are exchanged, and their byte order",
                              hex_text(waiter.qp_num));
  } else {
    finding.reason = fmt::format("its AH leads to {}, and QP {} is elsewhere", path_text(path), hex_text(number));
    finding.cause = fmt::format("{} is on {}, which does not have that address", name,
                                port_text(*waiter.process, waiter.context, waiter.port));
    finding.fix = "make the AH from the GID or LID of the peer's own port";
  }
  return finding;
}

Verdict not_ready(const Context& context, const Sent& sent, const Qp& receiver) {
  const std::optional<Moment>& ready = receiver.connected;
  const bool is_late = ready && model::share_a_clock(*receiver.process, *sent.sender->process) &&
                       ready->time > sent.flow->last.posted.time;
  if ((ready && !is_late) || !got_nothing(receiver) || !receiver.process->sees_end || !looked_after(receiver, sent))
    return std::nullopt;
  return Finding{.rule = Rule::UdUndelivered,
                 .reason = qp_text(receiver, *sent.sender) + " had not reached RTR",
                 .cause = is_late ? fmt::format("it reached RTR only {}, and nothing was sent to it after that",
                                                context.when_and_where(*receiver.process, *ready))
                                  : "it never reached RTR, and a QP drops every packet until then",
                 .fix = "send only once the peer has reported that its QP is ready, or send again until it answers",
                 .subject = &receiver,
                 .culprits = is_late ? Processes{} : Processes{receiver.process}};
}

/// A peer that died is left to the rules about endings.
Verdict gone(const Context& context, const Sent& sent, const Qp& receiver) {
  const Qp& sender = *sent.sender;
  const read::Ending& theirs = receiver.process->ending();
  const std::optional<Moment> closed = receiver.closed();
  const bool has_left = theirs.how == How::Exit && theirs.status == 0 && theirs.time;
  if ((!closed && !has_left) || receiver.ended_by_reset || !model::share_a_clock(*receiver.process, *sender.process))
    return std::nullopt;
  const Moment end = closed.value_or(Moment{theirs.time.value_or(0), 0});
  if (sent.flow->last.posted.time < end.time) return std::nullopt;
  // Last acknowledgements often find their peer gone. It matters if nothing ever arrived, or the sender gave up.
  const read::Ending& ours = sender.process->ending();
  const bool gave_up =
      (ours.how == How::Exit && ours.status != 0) || (ours.how == How::Signal && ours.status == SIGABRT);
  const bool waited = last_look(sender) > std::max(end.time, sender.receives.last_success) + kStuckAfter;
  if (!(gave_up && waited) && !(sent.flow->first_time > end.time && got_nothing(receiver) && got_nothing(sender)))
    return std::nullopt;
  const char* how = !closed            ? "closed by its process's exit"
                    : receiver.drained ? "moved to the error state"
                                       : "destroyed";
  return Finding{.rule = Rule::UdUndelivered,
                 .reason = fmt::format("{} had been {}", qp_text(receiver, sender), how),
                 .cause = fmt::format("it was {} {}", how, context.when_and_where(*receiver.process, end)),
                 .fix = "keep a QP until its peers have nothing more to send to it",
                 .subject = &receiver,
                 .blames = receiver.process != sender.process ? receiver.process : nullptr,
                 .culprits = Processes{receiver.process}};
}

/// The QPs that only ever waited for a datagram. With ranks missing, any number may be one of theirs.
std::vector<const Qp*> waiters_of(const model::Job& job) {
  std::vector<const Qp*> waiters;
  if (!job.missing_ranks().empty()) return waiters;
  for (const Process& process : job.processes()) {
    for (const auto& qp : process.qps) {
      const model::Srq* srq = find_in(process.srqs, qp->srq);
      const uint64_t receives = srq != nullptr ? srq->counts.receives : qp->counts.receives;
      if (qp->is_datagram() && got_nothing(*qp) && qp->counts.sends == 0 && receives != 0 &&
          waiters.size() < kWaitersKept)
        waiters.push_back(qp.get());
    }
  }
  return waiters;
}

void find_undelivered(const Context& context, const Qp& sender, std::span<const Qp* const> waiters,
                      Findings& findings) {
  for (const model::Flow& flow : sender.flows) {
    const uint32_t number = flow.last.request.remote_qpn;
    if (!flow.path || number <= kLastManagementQp || number == kMulticastQp ||
        flow.last.posted.time < context.job.since())
      continue;
    const Sent sent = {&sender, &flow};
    const Qp* receiver = context.job.qp_at(sender, *flow.path, number, flow.last.posted.time);
    Verdict verdict;
    if (receiver == nullptr) {
      for (const Qp* waiter : got_nothing(sender) ? waiters : waiters.first(0)) {
        if (!verdict) verdict = misaddressed(sent, *flow.path, *waiter);
        if (verdict && receiver == nullptr) receiver = waiter;
      }
    } else if (receiver->is_datagram() && !receiver->is_opaque) {
      verdict = first_verdict(std::array{gone, not_ready}, context, sent, *receiver);
    }
    if (!verdict) continue;
    verdict->count = flow.count;
    return add_dropped(sent, flow.last, receiver->life.ended ? nullptr : receiver, std::move(*verdict), findings);
  }
}

}  // namespace

void find_undelivered_datagrams(const Context& context, Findings& findings) {
  const std::vector<const Qp*> waiters = waiters_of(context.job);
  for (const Process& process : context.job.processes()) {
    for (const auto& qp : process.qps) {
      if (qp->is_datagram() && !qp->failure) find_undelivered(context, *qp, waiters, findings);
    }
  }
}

}  // namespace rdmatrace::rules
