// Requests that were sent with success and dropped in silence, most often on UD and UC. Protocols over UD expect to
// lose some, so one lost datagram is no finding unless the traces show why it was lost.
#include "viewer/rules/requests/failed_request.hpp"
#include "viewer/rules/requests/gids.hpp"

namespace rdmatrace::rules {
namespace {

constexpr uint32_t kUseOwnQkey = 1U << 31;
constexpr uint32_t kLastManagementQp = 1;
constexpr uint32_t kMulticastQp = 0xffffff;
constexpr size_t kWaitersKept = 1024;

/// The requests of one QP to one destination.
struct Sent {
  const Qp* sender;
  const model::Flow* flow;
  const Qp* receiver;

  [[nodiscard]] Time time() const { return flow->last.posted.time; }
  [[nodiscard]] bool has_one_clock() const { return share_a_clock(*sender, *receiver); }
  [[nodiscard]] uint32_t qkey() const {
    const uint32_t given = flow->last.request.remote_qkey;
    return (given & kUseOwnQkey) != 0 ? sender->qkey.value_or(given) : given;
  }
};

/// When the QP's process last looked for a datagram and found none.
Time last_look(const Qp& receiver) {
  const Process& process = *receiver.process;
  const model::Cq* cq = find_in(process.cqs, receiver.recv_cq);
  if (cq == nullptr) return 0;
  const bool waits = process.ending().how != read::Ending::How::Exit && cq->is_armed() &&
                     std::ranges::any_of(process.unfinished, [&](const Call& call) {
                       return call.is(CallId::ibv_get_cq_event) && call.object == cq->channel;
                     });
  return std::min(waits ? read::kEndOfTime : cq->last_empty_poll.time, receiver.life.until());
}

bool got_nothing(const Qp& qp) { return qp.counts.exact && qp.counts.receives_done == 0 && !qp.failure; }

bool was_looked_for(const Sent& sent) {
  if (!sent.has_one_clock()) return last_look(*sent.receiver) != 0;
  return sent.receiver->life.made.time <= sent.time() && last_look(*sent.receiver) > sent.time() + kDatagramFlightTime;
}

/// Whether the flow's last datagram is known not to have arrived.
bool last_is_lost(const Sent& sent, uint64_t sent_in_all) {
  const Qp& receiver = *sent.receiver;
  // After overwriting, fewer are seen to be sent than were, and the time must decide alone.
  const bool all_came = receiver.counts.receives_done >= sent_in_all && sent.sender->process->knows(kTraffic);
  return receiver.counts.exact && !all_came && receiver.process->knows(kTraffic, sent.time()) && was_looked_for(sent) &&
         (sent.has_one_clock() ? receiver.receives.last_success < sent.time() : receiver.counts.receives_done == 0);
}

/// No traced QP has the flow's address and number, and the receiver, which waited in vain, has one of the two.
Verdict misaddressed_datagram(const Sent& sent, const model::Path& path) {
  const Qp& waiter = *sent.receiver;
  const uint32_t number = sent.flow->last.request.remote_qpn;
  const std::optional<bool> is_there = model::leads_to(path, waiter);
  if (!is_there || *is_there == (waiter.qp_num == number) || !was_looked_for(sent) ||
      waiter.process->info().job != sent.sender->process->info().job)
    return std::nullopt;
  const std::string why = qp_text(waiter, *sent.sender) + " had receives posted there, polled for them and got nothing";
  Finding finding = *is_there ? violation(Rule::UdUndelivered, "remote_qpn", hex_text(number),
                                          fmt::format("{} at {}", hex_text(waiter.qp_num), path_text(path)), why)
                              : violation(Rule::UdUndelivered, "the destination of its AH", path_text(path),
                                          "an address of " + port_text(waiter), why);
  finding.likely = true;
  finding.culprits = Processes{sent.sender->process};
  return finding;
}

/// A datagram to a group, which the receiver waited for in vain until it gave up.
Verdict missed_by_group(const Sent& sent, const model::Path& path) {
  const Qp& waiter = *sent.receiver;
  const uint32_t number = sent.flow->last.request.remote_qpn;
  const bool is_member = std::ranges::count(waiter.groups, path.dgid) != 0;
  if (waiter.process->fate() != Fate::GaveUp || !was_looked_for(sent) || (is_member && number == kMulticastQp))
    return std::nullopt;
  if (is_member)
    return violation(Rule::UdUndelivered, "remote_qpn", hex_text(number), hex_text(kMulticastQp),
                     "that number stands for every QP of a group", "send to a group with remote_qpn 0xffffff");
  return Finding{
      .rule = Rule::UdUndelivered,
      .reason = fmt::format("{} is not attached to the group with {}", qp_text(waiter, *sent.sender), path_text(path)),
      .cause = "it had receives posted, polled for them and got nothing",
      .fix = "call ibv_attach_mcast with that GID before the sender sends",
      .likely = true};
}

/// A peer that died is left to the rules about endings.
Verdict receiver_absent(const Context& context, const Sent& sent) {
  const Qp& sender = *sent.sender;
  const Qp& receiver = *sent.receiver;
  const Process& other = *receiver.process;
  const Time end = receiver.closed()                ? receiver.closed().value_or(Moment{}).time
                   : other.fate() == Fate::Finished ? other.ending().time.value_or(read::kEndOfTime)
                                                    : read::kEndOfTime;
  // Last acknowledgements often find their peer gone. It matters if nothing ever arrived, or the sender gave up.
  const bool gave_up = sender.process->fate() == Fate::GaveUp &&
                       last_look(sender) - kStuckAfter > std::max(end, sender.receives.last_success);
  const bool matters = gave_up || (sent.flow->first_time > end && got_nothing(receiver) && got_nothing(sender));
  if (sent.time() >= end && sent.has_one_clock() && !receiver.ended_by_reset && matters)
    return receiver.closed() ? peer_closed(context, receiver, sender) : peer_died(context, other);
  return got_nothing(receiver) && was_looked_for(sent)
             ? not_ready(context, {sender, &sent.flow->last, std::nullopt, sent.time(), &receiver})
             : std::nullopt;
}

Verdict wrong_qkey(const Sent& sent, std::span<const Sent> all) {
  const Qp& receiver = *sent.receiver;
  if (!receiver.qkey || receiver.qkey == sent.qkey() || (sent.has_one_clock() && receiver.qkey_set > sent.time()) ||
      receiver.is_opaque)
    return std::nullopt;
  Finding finding = violation(Rule::UdQkeyMismatch, "its qkey", hex_text(sent.qkey()), hex_text(*receiver.qkey),
                              qp_text(receiver, *sent.sender) + " drops every datagram with another qkey");
  const auto corrects = [&](const Sent& other) {
    return other.sender == sent.sender && receiver.qkey == other.qkey() && other.time() > sent.time();
  };
  if (std::ranges::any_of(all, corrects)) finding.severity = Severity::Warning;
  finding.count = sent.flow->count;
  return finding;
}

Verdict no_fit_receive(const Context& context, const Sent& sent, uint64_t sent_in_all) {
  const Qp& receiver = *sent.receiver;
  const model::WorkQueue& queue = receiver.receive_queue();
  const model::Counts& counts = receiver.receive_counts();
  const Work* oldest = queue.oldest_awaited();
  const bool is_lost = last_is_lost(sent, sent_in_all);
  const bool came_late = oldest != nullptr && sent.has_one_clock() && oldest->posted.time > sent.time();
  if (Verdict verdict = is_lost && oldest != nullptr && !came_late
                            ? too_long_for(context, *sent.sender, sent.flow->last, receiver, *oldest)
                            : std::nullopt)
    return verdict;
  const uint64_t arrived = receiver.counts.receives_done;
  const bool had_too_few = receiver.srq == 0 && counts.receives < sent_in_all;
  // One that got some and then stopped listening may simply have had enough.
  const bool is_proved =
      (is_lost && (came_late || counts.receives == counts.receives_done)) || (had_too_few && counts.receives == 0);
  const bool was_empty_at_times = sent.has_one_clock() && was_looked_for(sent) && arrived < sent_in_all &&
                                  (queue.ran_empty || queue.first_post > sent.flow->first_time);
  if (!counts.exact || !receiver.counts.exact || (!is_proved && !was_empty_at_times)) return std::nullopt;
  Finding finding{.rule = Rule::UdNoReceive,
                  .reason = qp_text(receiver, *sent.sender) + " had no receive posted",
                  .cause = fmt::format("it was sent at least {}, posted {} and got {}",
                                       count_text(std::max(sent_in_all, arrived), "datagram"),
                                       count_text(counts.receives, "receive"), arrived),
                  .likely = !is_proved && !had_too_few,
                  .count = !is_proved    ? sent_in_all - arrived
                           : had_too_few ? sent_in_all - counts.receives
                                         : 1,
                  .culprits = Processes{receiver.process}};
  if (counts.receives == 0) add_misplaced_receives(context, receiver, finding);
  if (is_lost && came_late)
    finding.evidence.push_back(fmt::format("{} came too late, {}", work_text(*oldest),
                                           context.when_and_where(*receiver.process, oldest->posted)));
  return finding;
}

void add_dropped(const Sent& sent, const Work& work, Finding finding, Findings& findings) {
  const Qp& sender = *sent.sender;
  const bool are_several = finding.count > 1 && finding.rule != Rule::UdQkeyMismatch;
  finding.symptom = fmt::format("{}{} on {} {} dropped in silence", are_several ? "datagrams up to " : "",
                                work_text(work), qp_text(sender), are_several ? "were" : "was");
  finding.evidence.push_back(
      fmt::format("a {} send succeeds once it has left, whether or not it arrives", type_text(sender.type)));
  finding.qp = &sender;
  // Polling the success of the lost request is no sign that the work went on.
  if (sent.time() == sender.sends.last_post.time) finding.repeated = sender.sends.last_success;
  // Nor is posting the receive that it should have met.
  if (sent.receiver != nullptr && sent.receiver->process == sender.process && finding.rule == Rule::NoReceivePosted)
    finding.repeated = std::max(finding.repeated, sent.receiver->receives.last_post.time);
  if (sent.receiver != nullptr && sent.receiver->process != sender.process && !sent.receiver->life.ended)
    finding.affected.push_back(sent.receiver->process);
  add(findings, *sender.process, work.posted, std::move(finding));
}

/// Asks every requirement of the last request of each kind that a UC QP sent, unless that request is seen to arrive.
void find_dropped_on_uc(const Context& context, const Qp& qp, Findings& findings) {
  // With the wrong destination, the QP that waits for it is not its peer.
  const auto other = std::ranges::find_if(qp.pointed_at_by, [&](const Qp* each) { return each != qp.peer; });
  const bool is_paired = qp.peer != nullptr && qp.peer != &qp && qp.peer->peer == &qp;
  const Qp* heir = heir_of_peer(qp);
  const Qp* receiver = heir != nullptr ? heir : is_paired || other == qp.pointed_at_by.end() ? qp.peer : *other;
  if (receiver == nullptr || receiver->failure || qp.is_opaque) return;
  for (const model::Flow& flow : qp.flows) {
    const Sent sent = {&qp, &flow, receiver};
    const bool is_message = format::is_message(flow.last.request.opcode);
    // A receiver may poll what did arrive long after the rest was dropped.
    const bool lacks_some = sent.has_one_clock() && receiver->counts.exact && qp.counts.exact &&
                            !receiver->has_received(qp.number_of(flow.last)) && was_looked_for(sent) &&
                            last_look(*receiver) > receiver->receives.last_success &&
                            receiver->receives.oldest_awaited() != nullptr &&
                            receiver->receives.oldest_awaited()->posted.time > sent.time();
    if (sent.time() < context.job.since() || (is_message && !lacks_some && !last_is_lost(sent, qp.counts.messages)))
      continue;
    Verdict verdict = explain_request(context, kDropped, {qp, &flow.last, std::nullopt, sent.time()});
    // A stream of writes often outlasts its target.
    if (verdict && (is_message || !(verdict->likely || verdict->rule == Rule::PeerGone)))
      return add_dropped(sent, flow.last, std::move(*verdict), findings);
  }
}

/// The peer takes a request whose PSN it has passed for a duplicate: it acknowledges that, and does nothing.
void find_duplicates(const Context& context, const Qp& qp, Findings& findings) {
  if (!qp.follows_reset || !qp.was_acknowledged() || qp.sends.first_post < context.job.since()) return;
  Verdict verdict = reset_at_one_end(context, qp);
  if (!verdict || verdict->culprits != Processes{qp.process}) return;
  // Had a message arrived all the same, the device would be one that does not check.
  const model::Counts& earlier = qp.earlier_life()->counts;
  if (!earlier.exact || qp.peer->counts.receives_done > earlier.messages) return;
  verdict->symptom = fmt::format("the first request on {} after its reset was dropped in silence", qp_text(qp));
  verdict->evidence.emplace_back("the peer took it for a duplicate, and so acknowledged it without carrying it out");
  verdict->likely = true;  // What the peer did is inferred, since a duplicate leaves no record.
  verdict->qp = &qp;
  verdict->repeated = qp.sends.last_success;
  if (qp.peer->process != qp.process) verdict->affected.push_back(qp.peer->process);
  add(findings, *qp.process, {qp.sends.first_post, qp.sends.last_post.site}, std::move(*verdict));
}

/// `waiters` are the QPs that had a receive posted at the end. One of them may become the receiver.
Verdict undelivered(const Context& context, Sent& sent, const model::Path& path, std::span<const Qp* const> waiters) {
  const uint32_t number = sent.flow->last.request.remote_qpn;
  const bool is_to_group = path.is_global && is_multicast(path.dgid);
  if (!is_to_group && (number <= kLastManagementQp || number == kMulticastQp)) return std::nullopt;
  const Qp& sender = *sent.sender;
  const Qp* named = sent.receiver;
  const bool is_connected = named != nullptr && (named->type == IBV_QPT_RC || named->type == IBV_QPT_UC);
  const bool is_last = sent.time() == sender.sends.last_post.time;
  for (const Qp* waiter : named == nullptr || named == &sender || is_connected ? waiters : waiters.first(0)) {
    // Either nothing ever passed between the two, or the waiter gave up with nothing since this last datagram.
    const bool only_waited =
        named != &sender && got_nothing(sender) && got_nothing(*waiter) && waiter->counts.sends == 0;
    const bool gave_up = is_last && waiter != &sender && waiter->process->fate() == Fate::GaveUp &&
                         share_a_clock(sender, *waiter) && waiter->receives.last_success < sent.time();
    const auto explain = is_to_group ? missed_by_group : misaddressed_datagram;
    Verdict verdict = only_waited || gave_up ? explain({&sender, sent.flow, waiter}, path) : std::nullopt;
    if (!verdict) continue;
    if (named != nullptr)
      verdict->cause = fmt::format("that is the number of {}; {}",
                                   is_connected ? fmt::format("{}, which is {} and takes no datagram",
                                                              qp_text(*named, sender), type_text(named->type))
                                                : "the sender itself",
                                   verdict->cause);
    if (named == &sender) verdict->fix = "reply to src_qp of the completion; its qp_num is the QP that received it";
    sent.receiver = waiter;
    return verdict;
  }
  return named != nullptr && named->is_datagram() && !named->is_opaque ? receiver_absent(context, sent) : std::nullopt;
}

void find_dropped_at_receiver(const Context& context, std::span<const Sent> all, Findings& findings) {
  uint64_t sent_in_all = 0;
  const Sent* latest = nullptr;
  for (const Sent& sent : all) {
    if (Verdict verdict = wrong_qkey(sent, all)) {
      add_dropped(sent, sent.flow->last, std::move(*verdict), findings);
      continue;
    }
    sent_in_all += sent.flow->count;
    if (latest == nullptr || sent.time() > latest->time()) latest = &sent;
  }
  Verdict verdict =
      latest != nullptr && !latest->receiver->failure ? no_fit_receive(context, *latest, sent_in_all) : std::nullopt;
  if (!verdict) return;
  verdict->subject = latest->receiver;
  add_dropped(*latest, latest->flow->last, std::move(*verdict), findings);
}

}  // namespace

void find_dropped_requests(const Context& context, Findings& findings) {
  std::vector<Sent> all;
  std::vector<const Qp*> waiters;  // With ranks missing, any number may be one of theirs, so there are none.
  for (const Process& process : context.job.processes()) {
    for (const auto& qp : process.qps) {
      if (qp->type == IBV_QPT_UC && !qp->failure) find_dropped_on_uc(context, *qp, findings);
      if (qp->type == IBV_QPT_RC && !qp->failure) find_duplicates(context, *qp, findings);
      if (!qp->is_datagram() || qp->failure) continue;
      const model::Counts& counts = qp->receive_counts();
      if (qp->counts.exact && counts.receives > counts.receives_done && waiters.size() < kWaitersKept &&
          context.job.missing_count(process) == 0)
        waiters.push_back(qp.get());
      for (const model::Flow& flow : qp->flows) {
        const Time time = flow.last.posted.time;
        if (time >= context.job.since())
          all.push_back({qp.get(), &flow,
                         flow.path ? context.job.qp_at(*qp, *flow.path, flow.last.request.remote_qpn, time) : nullptr});
      }
    }
  }
  std::map<std::tuple<size_t, ObjectId, Time>, std::vector<Sent>> by_receiver;
  for (Sent& sent : all) {
    const std::optional<model::Path>& path = sent.flow->path;
    if (Verdict verdict = malformed(*sent.sender, sent.flow->longest)) {
      add_dropped(sent, sent.flow->longest, std::move(*verdict), findings);
    } else if (Verdict lost = path ? undelivered(context, sent, *path, waiters) : std::nullopt) {
      if (lost->rule != Rule::UdUndelivered) lost->subject = sent.receiver;
      lost->rule = Rule::UdUndelivered;
      lost->count = sent.flow->count;
      add_dropped(sent, sent.flow->last, std::move(*lost), findings);
    } else if (sent.receiver != nullptr && sent.receiver->is_datagram()) {
      by_receiver[{sent.receiver->process->index, sent.receiver->id, sent.receiver->life.made.time}].push_back(sent);
    }
  }
  for (const auto& [receiver, flows] : by_receiver) find_dropped_at_receiver(context, flows, findings);
}

}  // namespace rdmatrace::rules
