// Turns each QP's failed completions into one finding.
#include <algorithm>

#include "tracer/api/requests.hpp"
#include "viewer/rules/engine/contrast.hpp"
#include "viewer/rules/requests/failed_request.hpp"
#include "viewer/rules/requests/gids.hpp"

namespace rdmatrace::rules {
namespace {

using model::QpFailure;

bool is_refusal(uint32_t status) {
  return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR ||
         status == IBV_WC_REM_ABORT_ERR || status == IBV_WC_REM_INV_RD_REQ_ERR;
}

/// For a QP that was broken by what its peer sent.
Verdict explain_as_responder(const Context& context, const Qp& qp, Time noticed) {
  const Qp* peer = qp.peer;
  if (peer == nullptr || peer->peer != &qp) return std::nullopt;
  const QpFailure* theirs = peer->failure.get();
  if (theirs != nullptr && is_refusal(theirs->wc.status) && !(theirs->work && theirs->work->is_receive)) {
    return Finding{.rule = Rule::Unexplained,
                   .reason = "it refused a request of " + qp_text(*peer, qp),
                   .cause = "the peer got " + status_text(theirs->wc.status),
                   .blames_qp = peer};
  }
  // The peer has not polled its own failure, or is on UC and has none.
  std::vector<Work> suspects(peer->sends.pending.items().begin(), peer->sends.pending.items().end());
  for (const model::Flow& flow : peer->flows) {
    if (peer->type == IBV_QPT_UC) suspects.push_back(flow.longest);
    if (flow.last.posted.time == peer->sends.last_message_time) suspects.push_back(flow.last);
  }
  for (const Work& work : suspects) {
    Verdict verdict =
        explain_request(context, kRefused, {*peer, &work, std::nullopt, model::on_clock_of(*peer, qp, noticed)});
    if (!verdict || verdict->likely) continue;
    verdict->reason = fmt::format("for {} from {}, {}", work_text(work), qp_text(*peer, qp), verdict->reason);
    if (!verdict->culprits && verdict->has(kOwnFault)) verdict->culprits = Processes{peer->process};
    return verdict;
  }
  return std::nullopt;
}

/// Soft-RoCE reports a bad send only by flushing it, and any device does if the failed one was not polled.
Verdict bad_send_among(const Context& context, const Qp& qp, const QpFailure& failure, const Work*& culprit) {
  for (const Work& work : failure.sends) {
    const FailedRequest failed = {qp, &work, std::nullopt, work.posted.time};
    Verdict verdict = explain_request(context, kOutstanding, failed);
    if (!verdict) continue;
    culprit = &work;
    if (failure.cq != qp.send_cq)
      verdict->evidence.push_back(
          fmt::format("its own completion went to {}, where the program never polled it", object_name(qp.send_cq)));
    return verdict;
  }
  return std::nullopt;
}

/// May change `work` to the request that is to blame.
Verdict explain(const Context& context, const Qp& qp, const QpFailure& failure, const Work*& work) {
  const uint32_t status = failure.wc.status;
  const FailedRequest failed = {qp, work, status, failure.polled.time};
  if (status == IBV_WC_WR_FLUSH_ERR) {
    if (Verdict verdict = bad_send_among(context, qp, failure, work)) return verdict;
    if (Verdict verdict = memory_window(context, {qp, nullptr, status, failure.polled.time})) return verdict;
    if (Verdict verdict = explain_as_responder(context, qp, failure.polled.time)) return verdict;
    return explain_request(context, kFlushed, failed);
  }
  if ((work != nullptr && work->is_receive) || (failure.found && failure.found->is_receive)) {
    if (Verdict verdict = qp.type == IBV_QPT_UC ? local_buffer(context, failed) : std::nullopt) return verdict;
    if (Verdict verdict = explain_as_responder(context, qp, failure.polled.time)) return verdict;
    return explain_request(context, kReceiveFailed, failed);
  }
  if (status == IBV_WC_RNR_RETRY_EXC_ERR) return explain_request(context, kNoReceive, failed);
  if (status == IBV_WC_RETRY_EXC_ERR) return explain_request(context, kUnanswered, failed);
  if (status == IBV_WC_REM_ACCESS_ERR) return explain_request(context, kAccessRefused, failed);
  return explain_request(context, is_refusal(status) ? kRefused : kLocalError, failed);
}

/// Of several requests with the failed one's wr_id, the first that can have been the one to run out of retries.
const Work* first_to_time_out(const Qp& qp, const QpFailure& failure, const Work* work) {
  const Retries retries = retries_of(qp);
  const Time earliest = failure.polled.time - retries.tries * retries.longest_try - kSendDelay;
  for (const Work& later : failure.namesakes) work = work->posted.time < earliest ? &later : work;
  return work;
}

/// Tries each request that the completion can be for, and takes the first whose fault is certain.
Verdict explain_any_namesake(const Context& context, const Qp& qp, const QpFailure& failure, const Work*& work) {
  if (failure.namesakes.empty()) return explain(context, qp, failure, work);
  if (failure.wc.status == IBV_WC_RETRY_EXC_ERR) {
    work = first_to_time_out(qp, failure, work);
    return explain(context, qp, failure, work);
  }
  const auto is_certain = [](const Verdict& verdict) {
    return verdict && !verdict->likely && !verdict->has(kGivesNoCause);
  };
  Verdict verdict = explain(context, qp, failure, work);
  for (auto later = failure.namesakes.begin(); later != failure.namesakes.end() && !is_certain(verdict); ++later) {
    const Work* candidate = &*later;
    Verdict other = explain(context, qp, failure, candidate);
    if (!is_certain(other)) continue;
    verdict = std::move(other);
    work = candidate;
  }
  if (verdict)
    verdict->evidence.push_back(fmt::format("at least {} outstanding requests had that wr_id; {}",
                                            failure.namesakes.size() + 1,
                                            is_certain(verdict) ? "this is the first that fits the failure"
                                                                : "this is the oldest, and any may have failed"));
  return verdict;
}

/// How the QP was set up, and how that differs from the QPs of the same line that worked.
void add_circumstances(const Context& context, const Qp& qp, const Qp& seen_from, Finding& finding) {
  constexpr size_t kQpsCompared = 16;
  if (qp.is_opaque) return;
  finding.evidence.push_back(
      fmt::format("{} is of type {}; it was moved to {} {}, and had completed {} and {}", qp_text(qp, seen_from),
                  type_text(qp.type), state_text(qp.state), context.when_and_where(*qp.process, qp.state_set),
                  count_text(qp.counts.sends_done, "send"), count_text(qp.counts.receives_done, "receive")));
  std::vector<Features> worked;
  for (const auto& other : qp.process->qps) {
    if (worked.size() < kQpsCompared && other->life.made.site == qp.life.made.site && other->has_worked() &&
        !other->failure)
      worked.push_back(features_of(*other));
  }
  const std::string others = count_text(worked.size(), "QP") + " from the same line that worked";
  for (const std::string& line : differences(features_of(qp), worked, others))
    finding.evidence.push_back(fmt::format("on {}, {}", qp_text(qp, seen_from), line));
}

Finding unexplained(const Context& context, const Qp* qp, const QpFailure& failure) {
  const glossary::Term* term = glossary::find(glossary::Topic::Status, static_cast<int>(failure.wc.status));
  Finding finding{.rule = Rule::Unexplained,
                  .reason = "no requirement that rdmatrace checks is broken",
                  .cause = term != nullptr ? std::string(term->meaning) : "that is no status that rdma-core defines",
                  .fix = term != nullptr ? as_clause(term->advice) : "look in the kernel's log (dmesg)"};
  if (qp == nullptr || !failure.work) finding.reason = "the trace does not hold the request";
  if (failure.injected) finding.reason = finding.cause = "the status was injected";
  if (qp == nullptr || failure.injected) return finding;
  add_circumstances(context, *qp, *qp, finding);
  if (!qp->dest_qp_num) return finding;
  if (failure.wc.status == IBV_WC_RETRY_EXC_ERR) {
    finding.reason = qp->has_worked() ? "the peer stopped answering" : "the peer never answered";
    finding.cause =
        qp->has_worked()
            ? "the connection had worked, so its settings are right: the peer's QP or the path to it is gone"
            : "no request on this QP ever succeeded";
    finding.fix =
        qp->has_worked()
            ? "check whether the peer's process was still running, and if it was, the network"
            : fmt::format("check that the peer's QP was in RTR with dest_qp_num {}, rq_psn {} and this port's address",
                          hex_text(qp->qp_num), hex_text(qp->sq_psn.value_or(0)));
    finding.evidence.push_back("this end is on " + port_text(*qp->process, qp->context, qp->port));
    if (const std::optional<GidUse> source = qp->has_worked() ? std::nullopt : gid_use(*qp)) {
      finding.evidence.push_back("it sends from GID " + entry_text(source->entry));
      const model::GidEntry* best = best_gid(*source->table);
      if (best->index != source->entry.index)
        finding.fix +=
            "; try another GID index" + better_index_text(*qp->process, qp->connected.value_or(Moment{}).site, best);
    }
    add_counters(*qp->process, qp->context, qp->port, failure.polled.time, finding);
  }
  if (qp->peer != nullptr) {
    finding.evidence.push_back("the peer is " + qp_text(*qp->peer, *qp));
    add_circumstances(context, *qp->peer, *qp, finding);
  } else {
    finding.evidence.push_back(untraced_peer_text(context, *qp));
    finding.fix += "; trace the other end too, and diagnose both together";
  }
  return finding;
}

/// What comes after the program or its peer has closed the connection.
std::optional<Moment> closed_at(const Qp& qp, const QpFailure& failure) {
  if (failure.injected) return std::nullopt;
  const model::CmId* id = find_in(qp.process->ids, qp.cm_id);
  const uint32_t status = failure.wc.status;
  if (status != IBV_WC_WR_FLUSH_ERR && status != IBV_WC_RETRY_EXC_ERR) return std::nullopt;
  if (qp.drained && qp.drained->time <= failure.first_time &&
      (status == IBV_WC_WR_FLUSH_ERR || (id != nullptr && id->lost)))
    return qp.drained;
  if (id == nullptr || status != IBV_WC_WR_FLUSH_ERR) return std::nullopt;
  if (id->disconnected && id->disconnected->time <= failure.first_time) return id->disconnected;
  // On iWARP the kernel flushes first, and tells afterwards.
  const model::Device* device = qp.process->device(qp.context);
  return device != nullptr && device->transport == IBV_TRANSPORT_IWARP ? id->lost : std::nullopt;
}

Finding drained(const Context& context, const Process& process, const QpFailure& failure, Moment closed) {
  return {.rule = Rule::Drained,
          .reason = "requests were flushed when their QP was closed on purpose",
          .cause = "the QP was moved to the error state, or disconnected, " + context.when_and_where(process, closed),
          .fix = "nothing: this is how a QP hands back its requests",
          .severity = Severity::Note,
          .process = &process,
          .at = closed,
          .count = failure.flushes + failure.others,
          .sightings = {{glossary::Topic::Status, static_cast<int>(failure.wc.status),
                         "it was polled " + context.when_and_where(process, failure.polled), false}},
          .noticed = failure.first_time};
}

/// A program that drains a QP posts an empty request after closing it. One that gives up on the flush meant to send.
Verdict sent_after_closing(const Context& context, const Qp& qp, const QpFailure& failure, Moment closed) {
  const Process& process = *qp.process;
  const model::CmId* id = find_in(process.ids, qp.cm_id);
  if (!failure.work || failure.work->is_receive || failure.work->request.length == 0 ||
      failure.work->posted.time <= closed.time || process.fate() != Fate::GaveUp ||
      process.last_action.at.time != failure.polled.time || (id != nullptr && id->lost))
    return std::nullopt;
  return Finding{
      .rule = Rule::PostWrongState,
      .reason = "it was posted after the program had closed the QP",
      .cause = "the QP was moved to the error state, or disconnected, " + context.when_and_where(process, closed),
      .fix = "close a QP only after its last request has completed"};
}

Finding explain_qp(const Context& context, const Qp& qp, const QpFailure& failure) {
  const Process& process = *qp.process;
  const std::optional<Moment> closed = closed_at(qp, failure);
  Verdict verdict = closed ? sent_after_closing(context, qp, failure, *closed) : std::nullopt;
  if (closed && !verdict) return drained(context, process, failure, *closed);
  const Work* work = failure.work ? &*failure.work : nullptr;
  if (!verdict && !failure.injected) verdict = explain_any_namesake(context, qp, failure, work);
  if (!verdict && !failure.injected)
    verdict = any_broken_requirement(context, {qp, work, failure.wc.status, failure.polled.time});
  Finding finding = verdict ? *verdict : unexplained(context, &qp, failure);
  // Whatever the reason, a send that its own device refused went wrong in this process or on its host.
  const bool is_local = failure.wc.status == IBV_WC_LOC_PROT_ERR || failure.wc.status == IBV_WC_LOC_QP_OP_ERR;
  if (finding.rule == Rule::Unexplained && is_local && work != nullptr && !work->is_receive)
    finding.culprits = Processes{&process};
  const std::string request = work != nullptr             ? work_text(*work)
                              : !failure.found            ? "a request" + wr_id_text(failure.wc.wr_id)
                              : failure.found->is_receive ? "a receive"
                                                          : "a request";
  // An entry may lie in its ring for any time, so what the trace shows before it was found may have come after it.
  const bool was_found_late =
      failure.found && (failure.found->at == api::Search::Destroy || failure.found->at == api::Search::End);
  const bool rests_on_order = finding.rule == Rule::PeerGone || finding.rule == Rule::PathLost ||
                              finding.rule == Rule::PortDown ||
                              std::ranges::count(finding.values, "key_was", &NamedValue::name) != 0;
  finding.likely = finding.likely || (was_found_late && rests_on_order);
  add_symptom(context, process, failure, fmt::format("{} on {}", request, qp_text(qp)), finding);
  if (work != nullptr && !work->is_receive && failure.cq != qp.send_cq)
    finding.symptom = fmt::format("{} on {} failed unseen, and the QP's receives were flushed", request, qp_text(qp));
  finding.at = work != nullptr ? work->posted : failure.polled;
  // The stack is the poll's.
  if (work != nullptr) finding.stack.clear();
  finding.qp = &qp;
  if (qp.is_srd) finding.blames_qp = &qp;  // Its flushes come here, and its errors go to find_srd_errors.
  if (qp.successor != nullptr && qp.successor->has_worked()) {
    finding.severity = Severity::Warning;
    finding.evidence.emplace_back("the program reset the QP, and it worked again");
  }
  return finding;
}

/// The first failure that has a cause, by its status and the place of its poll, as an index into the findings.
using Explained = std::map<std::pair<uint32_t, uint64_t>, size_t>;

/// A failure that cannot be explained only because its records are gone is no new fault if one like it was explained.
bool joins_its_like(const Process& process, const QpFailure& failure, const Explained& explained, Findings& findings) {
  const auto like = explained.find({failure.wc.status, failure.polled.site});
  if (like == explained.end() || std::max(process.traffic_whole_from, process.control_whole_from) == 0) return false;
  findings[like->second].count_is_partial = true;
  return true;
}

void find_failed_qps(const Context& context, const Process& process, Explained& explained, Findings& findings) {
  std::vector<Finding> without_records;
  for (const auto& qp : process.qps) {
    if (!qp->failure) continue;
    Finding finding = explain_qp(context, *qp, *qp->failure);
    const bool has_cause = finding.rule != Rule::Unexplained;
    if (has_cause && finding.severity == Severity::Error)
      explained.try_emplace({qp->failure->wc.status, qp->failure->polled.site}, findings.size());
    const bool lacks_records = !qp->failure->work || qp->is_opaque || !process.knows_all_keys(qp->life.made.time);
    (!has_cause && lacks_records ? without_records : findings).push_back(std::move(finding));
  }
  for (Finding& finding : without_records) {
    if (!joins_its_like(process, *finding.qp->failure, explained, findings)) findings.push_back(std::move(finding));
  }
}

void find_strays(const Context& context, const Process& process, const Explained& explained, Findings& findings) {
  for (const QpFailure& failure : process.stray_failures) {
    if (joins_its_like(process, failure, explained, findings)) continue;
    // The flushes of a QP can be polled after it was destroyed, and those of an SRQ name no request of its own.
    const auto closed = std::find_if(process.qps.begin(), process.qps.end(), [&](const auto& qp) {
      return (qp->send_cq == failure.cq || qp->recv_cq == failure.cq) && (qp->drained || qp->failure || qp->life.ended);
    });
    if (failure.others == 0 && closed != process.qps.end()) {
      if ((*closed)->drained)
        findings.push_back(drained(context, process, failure, (*closed)->drained.value_or(Moment{})));
      continue;
    }
    Finding finding = unexplained(context, nullptr, failure);
    add_symptom(context, process, failure,
                fmt::format("a request{} on {}", wr_id_text(failure.wc.wr_id), object_name(failure.cq)), finding);
    finding.at = failure.polled;
    finding.noticed = failure.polled.time;
    findings.push_back(std::move(finding));
  }
}

}  // namespace

void find_failed_completions(const Context& context, Findings& findings) {
  for (const Process& process : context.job.processes()) {
    Explained explained;
    find_failed_qps(context, process, explained, findings);
    find_strays(context, process, explained, findings);
  }
}

}  // namespace rdmatrace::rules
