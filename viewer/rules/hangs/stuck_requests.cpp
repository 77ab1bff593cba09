// Requests that do not complete, and completions that the program is never told of.
#include "viewer/rules/hangs/waiting.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Cq;

/// Until when the program looked for a completion of `qp` and found none.
Time looked_until(const Qp& qp, const std::optional<Wait>& wait, const Cq& cq) {
  const Process& process = *qp.process;
  const Time ended = qp.life.until();
  const bool slept = wait && wait->sleeps() && wait->is_long && wait->is_on(cq.id) && wait->at.time < ended;
  // A CQ may outlive the QP, and what was polled then tells nothing.
  const Time polled = cq.last_empty_poll.time < ended ? cq.last_empty_poll.time : qp.last_empty_poll;
  const Time looked =
      slept ? std::max(wait->at.time, process.last_progress) + wait->lasted.value_or(stuck_after(process)) : polled;
  return std::min(looked, qp.closed().value_or(Moment{looked}).time);
}

/// `work` has completed, or would have, and nothing will tell the program.
Verdict missed_poll(const Context& context, const Qp& qp, const Cq& cq, const Work& work, bool has_arrived) {
  const Process& process = *qp.process;
  if (!process.knows(kTraffic, cq.is_armed() ? std::max(work.posted.time, cq.last_notify.time) : cq.last_event))
    return std::nullopt;
  const std::string name = object_name(cq.id);
  if (!cq.is_armed()) {
    return Finding{Rule::MissedPoll, name + " is not armed",
                   cq.last_event != 0
                       ? "ibv_req_notify_cq gives one event, and was not called again after the one at " +
                             context.when(cq.last_event)
                       : "ibv_req_notify_cq was never called on it"};
  }
  if (cq.solicited_only && (!work.is_receive || (has_arrived && !qp.peer->sends.last_was_solicited))) {
    return violation(Rule::MissedPoll, "solicited_only of " + name, 1, 0,
                     work.is_receive ? "the peer's message did not have IBV_SEND_SOLICITED"
                                     : "a send's completion is never solicited",
                     "give 0 to ibv_req_notify_cq");
  }
  const bool polled_after_arming =
      cq.last_empty_poll.time > cq.last_notify.time && cq.last_empty_poll.time >= cq.last_completion;
  if (polled_after_arming || (!has_arrived && work.posted.time > cq.last_notify.time)) return std::nullopt;
  return Finding{.rule = Rule::MissedPoll,
                 .reason = fmt::format("its completion reached {} before the CQ was armed", name),
                 .cause = fmt::format(
                     "ibv_req_notify_cq, {}, reports only later completions, and the CQ was not polled empty after it",
                     context.when_and_where(process, cq.last_notify)),
                 .likely = !has_arrived};
}

/// For a process that waited outside the library, with an armed CQ that has had a completion since.
Finding unread_event(const Cq& cq, std::string_view why_due) {
  return {.rule = Rule::MissedPoll,
          .reason = fmt::format("its event is due on {}, and was never read", object_name(cq.channel)),
          .cause = fmt::format("the CQ was armed, and {} after that", why_due),
          .fix =
              "wait on that channel's own descriptor, and then call ibv_get_cq_event; if epoll is edge-triggered, call "
              "it until it "
              "gives EAGAIN",
          .likely = true};
}

Finding unanswered(const Context& context, const Qp& qp, Time waited) {
  // A QP that tries only so often completes each request within that time, if only with an error.
  const Retries retries = retries_of(qp);
  // Within one host nothing is lost, so a peer that is ready has answered by then too.
  const bool is_bounded = !retries.is_endless || (qp.timeout > 0 && qp.peer != nullptr && share_a_clock(qp, *qp.peer));
  if (is_bounded && qp.timeout && qp.rnr_retry < 7 && qp.counts.messages == 0 && waited > 2 * retries.longest_wait())
    return {
        .rule = Rule::Hang,
        .reason = "no poll gave its completion, though the device must have finished it",
        .cause = "a request is answered or fails within " + duration_text(retries.longest_wait()),
        .fix = "give ibv_poll_cq a num_entries of at least 1; otherwise look for a stuck device in the kernel's log",
        .likely = true};
  Finding finding{
      Rule::Hang, "the peer has not answered",
      "no acknowledgement has come for " + count_text(qp.counts.signalled - qp.counts.sends_done, "signalled request"),
      "check that the peer's QP exists, is in RTR and has receives posted"};
  if (qp.has_worked()) {
    finding.reason = "the peer has stopped answering";
    finding.fix = "check whether the peer's process still runs and posts receives, and then the links between the two";
  }
  if (qp.rnr_retry >= 7 && qp.counts.messages != 0)
    finding.evidence.emplace_back("rnr_retry is 7, so it tries for ever while the peer has no receive");
  if (qp.peer != nullptr && qp.peer->process != qp.process) finding.follows_process = qp.peer->process;
  if (qp.dest_qp_num)
    finding.evidence.push_back(qp.peer != nullptr ? last_action_text(context, *qp.peer->process)
                                                  : untraced_peer_text(context, qp));
  return finding;
}

Verdict explain_send(const Context& context, const Qp& qp, const Work& work, Time looked, const Cq& cq, bool blocks) {
  if (!qp.is_opaque && (qp.state == IBV_QPS_SQD || (qp.state < IBV_QPS_RTS && qp.cm_id == 0))) {
    Finding finding = wrong_state(qp, false, qp.state);
    finding.follows_object = &qp;
    return finding;
  }
  // An unsignalled request before it may be the one that is stuck.
  for (const Work& earlier : qp.sends.pending.items()) {
    if (Verdict verdict = no_receive_posted(context, {qp, &earlier, std::nullopt, looked})) return verdict;
    if (&earlier == &work) break;
  }
  const FailedRequest failed = {qp, &work, std::nullopt, looked};
  Verdict silence = explain_request(context, kUnanswered, failed);
  if (silence && !silence->likely) return silence;
  if (Verdict verdict = blocks ? missed_poll(context, qp, cq, work, false) : std::nullopt) return verdict;
  if (Verdict verdict = cq_overrun(context, failed)) return verdict;
  return silence ? silence : any_broken_requirement(context, failed);
}

/// Since when no send has completed, and `work` has been outstanding. It is null if its record is missing. Where
/// records are missing, the QP's history tells when its counters last moved.
Time unanswered_since(const Qp& qp, const Work* work) {
  const Time closed = qp.open_until();
  const auto spans = qp.history.spans();
  const auto moved = std::find_if(spans.rbegin(), spans.rend(), [&](const model::Span& span) {
    return span.moved.sends_done != 0 || (work == nullptr && span.moved.sends != 0 && span.until < closed);
  });
  // An outstanding request with no record is older than the records, but a flushed one need not be.
  const Time unseen_until = work != nullptr ? qp.process->lost_until[kCalls]
                            : qp.drained    ? closed
                                            : qp.process->lost_until[kTraffic];
  const Time posted = work != nullptr ? work->posted.time : moved != spans.rend() ? 0 : unseen_until;
  return std::max({posted, qp.sends.last_success, moved != spans.rend() ? std::min(moved->until, unseen_until) : 0});
}

/// Whether its counters alone prove that a send is outstanding, since they have left out no completion.
bool has_unrecorded_send(const Qp& qp) {
  const Time closed = qp.open_until();
  bool failed_while_open = (qp.failure && qp.failure->others != 0) || (qp.counts.errors != 0 && !qp.drained);
  uint64_t posted_at_closing = 0;  // As the marker of a drain is.
  for (const model::Span& span : qp.history.spans()) {
    failed_while_open = failed_while_open || (span.until < closed && span.moved.errors != 0);
    posted_at_closing += span.until >= closed ? span.moved.sends : 0;
  }
  return !qp.process->knows(kTraffic) && !failed_while_open && !qp.is_srd &&
         qp.counts.signalled > qp.counts.sends_done + posted_at_closing &&
         qp.life.made.time > qp.process->lost_until[kObjects];
}

/// A server may sleep until the next request, and reap the completions of its replies only then.
bool may_reap_later(const Qp& qp, const Wait& wait, const Cq& send_cq) {
  const auto can_wake_it = [&](const Qp* each) {
    const Cq* cq = find_in(qp.process->cqs, each->recv_cq);
    return cq != nullptr && cq->is_armed();
  };
  return qp.process->ran_on() && qp.counts.receives_done != 0 && (!send_cq.is_armed() || send_cq.solicited_only) &&
         std::ranges::any_of(listening_qps(*qp.process, wait), can_wake_it);
}

void find_stuck_send(const Context& context, const Qp& qp, const std::optional<Wait>& wait, Findings& findings) {
  const Process& process = *qp.process;
  const Cq* cq = find_in(process.cqs, qp.send_cq);
  const Work* work = qp.sends.oldest_awaited();
  if (cq == nullptr || !qp.counts.exact || qp.counts.signalled <= qp.counts.sends_done) return;
  if (work == nullptr && !has_unrecorded_send(qp)) return;
  const Time looked = looked_until(qp, wait, *cq);
  const Time since = unanswered_since(qp, work);
  const Time waited = looked - since;
  if (waited < stuck_after(process) || looked < context.job.since()) return;
  const bool blocks = wait && wait->sleeps() && looked > cq->last_empty_poll.time;
  // A process that armed a CQ may be computing, and have the event waiting for it.
  const bool may_be_elsewhere = blocks && wait->how == Wait::How::Outside && process.fate() != Fate::GaveUp;
  const bool is_timed = !blocks || wait->lasted;
  Verdict verdict = work != nullptr ? explain_send(context, qp, *work, looked, *cq, blocks) : std::nullopt;
  // It never looked, so nothing shows that the peer did not answer.
  if (!verdict && blocks && wait->how == Wait::How::Outside && work != nullptr && was_received(qp, *work))
    verdict = unread_event(*cq, "the peer took the message");
  if (may_be_elsewhere && (!verdict || verdict->likely)) return;
  if (blocks && (!verdict || verdict->likely || verdict->rule == Rule::MissedPoll) && may_reap_later(qp, *wait, *cq))
    return;
  // On a QP that was working, the process may have been killed a microsecond after the post.
  if (!is_timed && !verdict && qp.was_acknowledged()) return;
  // One lost packet costs a whole try.
  if (!verdict && qp.was_acknowledged() && qp.timeout > 0 && waited < 2 * retries_of(qp).shortest_try) return;
  // A later try has got through, and the trace ends before its acknowledgement.
  if (!verdict && work != nullptr && has_just_arrived(qp, *work)) return;
  Finding finding = verdict ? *verdict : unanswered(context, qp, waited);
  // The peer may yet post a receive, or answer a later try.
  const bool may_still_complete = !verdict || verdict->rule == Rule::NoReceivePosted;
  if (may_still_complete && process.fate() == Fate::Running) finding.severity = Severity::Warning;
  // A healthy program that is killed has requests under way too.
  finding.is_cut_short = !is_timed && (!verdict || verdict->likely || verdict->rule == Rule::PeerGone);
  const bool is_wait_a_guess = blocks && wait->how == Wait::How::Outside && !cq->is_armed();
  finding.likely = finding.likely || finding.is_cut_short || is_wait_a_guess;
  finding.symptom =
      fmt::format("{} on {} never completed", work != nullptr ? work_text(*work) : "a request", qp_text(qp));
  if (retries_of(qp).is_endless && (!verdict || finding.has(kIsEnding))) finding.evidence.push_back(retries_text(qp));
  if (retries_of(qp).is_endless && finding.has(kIsEnding))
    finding.fix += fmt::format("; to be told of a peer that has gone, set {}",
                               qp.timeout == 0 ? "timeout above 0" : "retry_cnt below 7");
  if (work == nullptr) finding.evidence.emplace_back("the request was counted, and its record is missing");
  finding.evidence.push_back(
      blocks ? fmt::format("{} {}, {}", process_text(process), wait->text(), context.when_and_where(process, wait->at))
             : fmt::format("{} polled {} and found nothing for {}, last {}", process_text(process), object_name(cq->id),
                           duration_text(waited), context.when_and_where(process, cq->last_empty_poll)));
  add_wait(findings, process, work != nullptr ? work->posted : Moment{since, 0}, std::move(finding)).qp = &qp;
}

/// The peer's message has arrived, and the program sleeps on.
void find_missed_receive(const Context& context, const Qp& qp, const Wait& wait, Findings& findings) {
  const Work* receive = qp.receive_queue().oldest_awaited();
  const Cq* cq = find_in(qp.process->cqs, qp.recv_cq);
  if (receive == nullptr || cq == nullptr) return;
  const Qp* peer = qp.peer;
  const bool is_unarmed = !cq->is_armed();
  const bool is_delivered = holds_a_message(qp);
  const bool has_arrived =
      is_delivered && (is_unarmed || (cq->solicited_only && !peer->sends.last_was_solicited) ||
                       model::on_clock_of(qp, *peer, peer->sends.last_message_time) < cq->last_notify.time);
  Verdict verdict = has_arrived || is_unarmed ? missed_poll(context, qp, *cq, *receive, has_arrived) : std::nullopt;
  if (!verdict && is_delivered && wait.how == Wait::How::Outside && qp.process->fate() == Fate::GaveUp)
    verdict = unread_event(*cq, "the peer's message was acknowledged");
  const bool may_be_elsewhere = wait.how == Wait::How::Outside && (qp.process->fate() != Fate::GaveUp || is_unarmed);
  if (!verdict || (may_be_elsewhere && !has_arrived)) return;
  if (may_be_elsewhere) verdict->likely = true;
  // The peer may yet send the solicited message that ends its batch.
  if (cq->solicited_only && !is_unarmed && qp.process->fate() == Fate::Running) verdict->severity = Severity::Warning;
  verdict->is_cut_short = !wait.lasted && !is_unarmed;
  verdict->likely = verdict->likely || verdict->is_cut_short;
  verdict->symptom = fmt::format("the process {}, for {} on {}", wait.text(), work_text(*receive), qp_text(qp));
  if (has_arrived)
    verdict->evidence.push_back(fmt::format("the peer has sent {}, and {} polled",
                                            count_text(peer->counts.messages, "message"), qp.counts.receives_done));
  verdict->qp = &qp;
  add_wait(findings, *qp.process, receive->posted, std::move(*verdict)).at = wait.at;
}

}  // namespace

void find_stuck_requests(const Context& context, const Process& process, Findings& findings) {
  if (!process.knows(kFinalState) || process.ending().fault_address || !process.knows(kDataPath)) return;

  const size_t before = findings.size();
  std::optional<Wait> wait = wait_of(process);
  const std::optional<Wait> unarmed = wait && wait->is_long ? std::nullopt : unarmed_wait(process);
  if (unarmed) wait = unarmed;
  for (const auto& qp : process.qps) {
    const bool is_still_posting = process.last_steps.posted_inside_batch.object == qp->id;
    if ((!qp->failure || qp->drained) && !is_still_posting) find_stuck_send(context, *qp, wait, findings);
  }
  if (!wait || !wait->is_long || findings.size() != before) return;
  const std::vector<const Qp*> listeners = listening_qps(process, *wait);
  for (const Qp* qp : listeners) {
    if (wait->sleeps() && findings.size() == before) find_missed_receive(context, *qp, *wait, findings);
  }
  if (!unarmed) find_empty_wait(context, process, *wait, !listeners.empty(), findings);
}

}  // namespace rdmatrace::rules
