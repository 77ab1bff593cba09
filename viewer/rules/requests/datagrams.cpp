// Requests on UD and UC that were sent with success and dropped in silence.
#include "viewer/rules/requests/datagrams.hpp"

#include <algorithm>
#include <set>

#include "tracer/api/requests.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Flow;

using model::kGrhBytes;
constexpr uint32_t kUseOwnQkey = 1U << 31;

uint32_t qkey_of(const Sent& sent) {
  const uint32_t given = sent.flow->last.request.remote_qkey;
  return (given & kUseOwnQkey) != 0 ? sent.sender->qkey.value_or(given) : given;
}

/// Whether the flow's last datagram is known not to have arrived.
bool last_is_lost(const Sent& sent, const Qp& receiver, uint64_t sent_in_all) {
  // After overwriting, fewer are seen to be sent than were, and the time must decide alone.
  const bool all_came = receiver.counts.receives_done >= sent_in_all && sent.sender->process->traffic_whole_from == 0;
  if (!receiver.counts.exact || all_came || receiver.process->traffic_whole_from > sent.flow->last.posted.time)
    return false;
  if (!model::share_a_clock(*sent.sender->process, *receiver.process))
    return receiver.counts.receives_done == 0 && last_look(receiver) != 0;
  const Time time = sent.flow->last.posted.time;
  return receiver.receives.last_success < time && last_look(receiver) > time + kDatagramFlightTime;
}

Verdict wrong_qkey(const Sent& sent, const Qp& receiver, std::span<const Sent> all) {
  const bool was_changed_later =
      model::share_a_clock(*sent.sender->process, *receiver.process) && receiver.qkey_set > sent.flow->last.posted.time;
  if (!receiver.qkey || receiver.qkey == qkey_of(sent) || was_changed_later || receiver.is_opaque) return std::nullopt;
  const bool was_corrected = std::any_of(all.begin(), all.end(), [&](const Sent& other) {
    return other.sender == sent.sender && receiver.qkey == qkey_of(other) &&
           other.flow->last.posted.time > sent.flow->last.posted.time;
  });
  return Finding{.rule = Rule::UdQkeyMismatch,
                 .reason = fmt::format("it was sent with qkey {} to a QP whose qkey is {}", hex_text(qkey_of(sent)),
                                       hex_text(*receiver.qkey)),
                 .cause = fmt::format("{} drops every datagram with another qkey than {}",
                                      qp_text(receiver, *sent.sender), hex_text(*receiver.qkey)),
                 .fix = fmt::format("set remote_qkey to {}", hex_text(*receiver.qkey)),
                 .severity = was_corrected ? Severity::Warning : Severity::Error,
                 .count = sent.flow->count};
}

Verdict no_room(const Context& context, const Sent& sent, const Qp& receiver, const Work& receive) {
  const uint64_t length = sent.flow->last.request.length;
  if (!receive.has_length() || receive.request.length >= length + kGrhBytes) return std::nullopt;
  return Finding{.rule = Rule::ReceiveTooSmall,
                 .reason = fmt::format("{} were sent into a receive of {}, which must also hold the GRH",
                                       bytes_text(length), bytes_text(receive.request.length)),
                 .cause = fmt::format("every UD receive begins with 40 bytes for the GRH, so this one needs {}",
                                      length + kGrhBytes),
                 .evidence = {fmt::format("{} was posted on {} {}", work_text(receive), qp_text(receiver, *sent.sender),
                                          context.when_and_where(*receiver.process, receive.posted))},
                 .fix = "make UD receives 40 bytes longer than the longest message",
                 .subject = &receiver};
}

Verdict no_receive(const Context& context, const Sent& sent, const Qp& receiver, uint64_t sent_in_all,
                   bool was_emptied) {
  const model::Srq* srq = find_in(receiver.process->srqs, receiver.srq);
  const model::WorkQueue& queue = receiver.receive_queue();
  const model::Counts& counts = srq != nullptr ? srq->counts : receiver.counts;
  const Work* oldest = queue.oldest_awaited();
  const bool is_lost = last_is_lost(sent, receiver, sent_in_all);
  const bool one_clock = model::share_a_clock(*sent.sender->process, *receiver.process);
  const bool came_late = oldest != nullptr && one_clock && oldest->posted.time > sent.flow->last.posted.time;
  if (Verdict verdict =
          is_lost && oldest != nullptr && !came_late ? no_room(context, sent, receiver, *oldest) : std::nullopt)
    return verdict;
  if (!counts.exact || !receiver.counts.exact) return std::nullopt;

  const std::string name = qp_text(receiver, *sent.sender);
  Finding finding{.rule = Rule::UdNoReceive,
                  .reason = name + " had no receive posted",
                  .cause = fmt::format("{} sent to it, and {} posted",
                                       count_text(sent_in_all, "datagram") + (sent_in_all == 1 ? " was" : " were"),
                                       count_text(counts.receives, "receive")),
                  .fix = "post receives before the peer can send, and keep enough of them: UD never tries again",
                  .subject = &receiver,
                  .culprits = Processes{receiver.process}};
  if (sent.sender->process->traffic_whole_from != 0)
    finding.cause = fmt::format("all {} that it had posted were used", count_text(counts.receives_done, "receive"));
  if (is_lost && came_late)
    finding.evidence.push_back(fmt::format("{} came too late, {}", work_text(*oldest),
                                           context.when_and_where(*receiver.process, oldest->posted)));
  const bool had_too_few = srq == nullptr && counts.receives < sent_in_all;
  if (had_too_few) finding.count = sent_in_all - counts.receives;
  // One that got some and then stopped listening may simply have had enough.
  if ((is_lost && (came_late || counts.receives == counts.receives_done)) || (had_too_few && counts.receives == 0))
    return finding;

  const bool looked_after_all = one_clock && last_look(receiver) > sent.flow->last.posted.time + kDatagramFlightTime;
  const bool was_empty = was_emptied || (one_clock && queue.first_post > sent.flow->first_time);
  if (!looked_after_all || !was_empty || receiver.counts.receives_done >= sent_in_all) return std::nullopt;
  finding.cause = fmt::format("{} were sent to it and {} arrived, and its receive queue was empty at times",
                              count_text(sent_in_all, "datagram"), receiver.counts.receives_done);
  finding.count = sent_in_all - receiver.counts.receives_done;
  finding.likely = !had_too_few;
  return finding;
}

/// Asks every requirement of the last request of each kind that a UC QP sent, unless that request is seen to arrive.
void find_dropped_on_uc(const Context& context, const Qp& qp, Findings& findings) {
  // With the wrong destination, the QP that waits for it is not its peer.
  const auto other = std::ranges::find_if(qp.pointed_at_by, [&](const Qp* each) { return each != qp.peer; });
  const bool is_paired = qp.peer != nullptr && qp.peer != &qp && qp.peer->peer == &qp;
  const Qp* receiver = is_paired || other == qp.pointed_at_by.end() ? qp.peer : *other;
  if (receiver == nullptr || receiver->failure || qp.is_opaque) return;
  for (const Flow& flow : qp.flows) {
    const Sent sent = {&qp, &flow};
    const bool is_message = format::is_message(flow.last.request.opcode);
    if (flow.last.posted.time < context.job.since() ||
        (is_message && !last_is_lost(sent, *receiver, qp.counts.messages)))
      continue;
    Verdict verdict = explain_request(context, kDropped, {qp, &flow.last, std::nullopt, flow.last.posted.time});
    if (verdict && (is_message || !verdict->likely))
      return add_dropped(sent, flow.last, receiver, std::move(*verdict), findings);
  }
}

/// Notes which receive queues ran empty, and then matches what was sent with what arrived.
class DroppedDatagrams : public Check {
 public:
  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) override {
    if (qp.is_datagram() && work.is_receive && wc.status == IBV_WC_SUCCESS && qp.receive_queue().pending.size() == 1 &&
        poll.start > qp.process->traffic_whole_from)
      emptied_.insert(queue_id(qp));
  }

  void report(const Context& context, Findings& findings) override;

 private:
  using QueueId = std::pair<size_t, ObjectId>;
  static QueueId queue_id(const Qp& qp) { return {qp.process->index, qp.srq != 0 ? qp.srq : qp.id}; }

  std::set<QueueId> emptied_;
};

void DroppedDatagrams::report(const Context& context, Findings& findings) {
  std::map<std::pair<size_t, ObjectId>, std::pair<const Qp*, std::vector<Sent>>> by_receiver;
  for (const Process& process : context.job.processes()) {
    for (const auto& qp : process.qps) {
      if (qp->type == IBV_QPT_UC && !qp->failure) find_dropped_on_uc(context, *qp, findings);
      if (!qp->is_datagram() || qp->failure) continue;
      for (const Flow& flow : qp->flows) {
        if (flow.last.posted.time < context.job.since()) continue;
        const Qp* receiver =
            flow.path ? context.job.qp_at(*qp, *flow.path, flow.last.request.remote_qpn, flow.last.posted.time)
                      : nullptr;
        if (Verdict verdict = malformed(*qp, flow.longest)) {
          add_dropped({qp.get(), &flow}, flow.longest, receiver, std::move(*verdict), findings);
        } else if (receiver != nullptr && receiver->is_datagram()) {
          auto& [known, flows] = by_receiver[{receiver->process->index, receiver->id}];
          if (known == nullptr || known == receiver) flows.push_back({qp.get(), &flow});
          known = known != nullptr ? known : receiver;
        }
      }
    }
  }
  for (const auto& [key, entry] : by_receiver) {
    const Qp& receiver = *entry.first;
    uint64_t sent_in_all = 0;
    const Sent* latest = nullptr;
    for (const Sent& sent : entry.second) {
      if (Verdict verdict = wrong_qkey(sent, receiver, entry.second)) {
        add_dropped(sent, sent.flow->last, &receiver, std::move(*verdict), findings);
        continue;
      }
      sent_in_all += sent.flow->count;
      if (latest == nullptr || sent.flow->last.posted.time > latest->flow->last.posted.time) latest = &sent;
    }
    if (latest == nullptr || receiver.failure) continue;
    if (Verdict verdict = no_receive(context, *latest, receiver, sent_in_all, emptied_.contains(queue_id(receiver))))
      add_dropped(*latest, latest->flow->last, &receiver, std::move(*verdict), findings);
  }
}

}  // namespace

Time last_look(const Qp& receiver) {
  const model::Cq* cq = find_in(receiver.process->cqs, receiver.recv_cq);
  if (cq == nullptr) return 0;
  const bool waits =
      std::any_of(receiver.process->unfinished.begin(), receiver.process->unfinished.end(), [&](const Call& call) {
        return call.is(CallId::ibv_get_cq_event) && call.object == cq->channel &&
               receiver.process->ending().how != read::Ending::How::Exit;
      });
  const Time looked = waits && cq->last_notify.time > cq->last_event ? read::kEndOfTime : cq->last_empty_poll.time;
  return std::min(looked, receiver.life.ended ? receiver.life.ended->time : read::kEndOfTime);
}

void add_dropped(const Sent& sent, const Work& work, const Qp* receiver, Finding finding, Findings& findings) {
  const bool is_this_one =
      finding.count == 1 || (finding.rule != Rule::UdNoReceive && finding.rule != Rule::UdUndelivered);
  const std::string subject = is_this_one ? work_text(work) + " on" : "datagrams up to " + work_text(work) + " from";
  finding.symptom =
      fmt::format("{} {} {} dropped in silence", subject, qp_text(*sent.sender), is_this_one ? "was" : "were");
  finding.evidence.push_back(
      fmt::format("a {} send succeeds once it has left, whether or not it arrives", type_text(sent.sender->type)));
  finding.process = sent.sender->process;
  finding.qp = sent.sender;
  finding.at = work.posted;
  finding.noticed = work.posted.time;
  // Polling the success of the lost request is no sign that the work went on.
  if (work.posted.time == sent.sender->sends.last_post.time) finding.repeated = sent.sender->sends.last_success;
  if (receiver != nullptr && receiver->process != finding.process) finding.sufferers.push_back(receiver->process);
  findings.push_back(std::move(finding));
}

std::unique_ptr<Check> dropped_datagrams() { return std::make_unique<DroppedDatagrams>(); }

}  // namespace rdmatrace::rules
