// Turns each QP's failed completions into one finding.
#include "viewer/rules/requests/failed_request.hpp"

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
                   .follows_object = peer};
  }
  // The peer has not polled its own failure, or is on UC and has none.
  std::vector<Work> suspects(peer->sends.pending.items().begin(), peer->sends.pending.items().end());
  for (const model::Flow& flow : peer->flows) {
    if (peer->type == IBV_QPT_UC) suspects.push_back(flow.longest);
    if (flow.last.posted.time == peer->sends.last_message_time) suspects.push_back(flow.last);
  }
  for (const Work& work : suspects) {
    Verdict verdict =
        certain_fault(context, kRefused, {*peer, &work, std::nullopt, model::on_clock_of(*peer, qp, noticed)});
    if (!verdict) continue;
    verdict->reason = fmt::format("for {} from {}, {}", work_text(work), qp_text(*peer, qp), verdict->reason);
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

/// Tries each request that the completion can be for, and takes the first whose fault is certain.
Verdict explain_any_with_its_wr_id(const Context& context, const Qp& qp, const QpFailure& failure, const Work*& work) {
  if (failure.wc.status == IBV_WC_RETRY_EXC_ERR) {
    // It is the first that can have been the one to run out of retries.
    const Time earliest = failure.polled.time - retries_of(qp).longest_wait() - kSendDelay;
    for (const Work& later : failure.same_wr_id) work = work->posted.time < earliest ? &later : work;
    return explain(context, qp, failure, work);
  }
  const auto is_certain = [](const Verdict& verdict) {
    return verdict && !verdict->likely && !verdict->has(kGivesNoCause);
  };
  Verdict verdict = explain(context, qp, failure, work);
  for (const Work& later : failure.same_wr_id) {
    const Work* candidate = &later;
    if (Verdict other = is_certain(verdict) ? std::nullopt : explain(context, qp, failure, candidate);
        is_certain(other))
      std::tie(verdict, work) = std::pair(other, candidate);
  }
  if (verdict && !failure.same_wr_id.empty())
    verdict->evidence.push_back(
        fmt::format("at least {} outstanding requests had that wr_id; this is the {}", failure.same_wr_id.size() + 1,
                    is_certain(verdict) ? "first that fits the failure" : "oldest, and any may have failed"));
  return verdict;
}

/// How the QP was set up, and how that differs from the QPs of the same line that worked.
void add_circumstances(const Context& context, const Qp& qp, const Qp& seen_from, Finding& finding) {
  constexpr size_t kQpsCompared = 16;
  constexpr size_t kQpsSearched = 256;  // Thousands may have failed together.
  if (qp.is_opaque) return;
  finding.evidence.push_back(
      fmt::format("{} is of type {}; it was moved to {} {}, and had completed {} and {}", qp_text(qp, seen_from),
                  type_text(qp.type), state_text(qp.state), context.when_and_where(*qp.process, qp.state_set),
                  count_text(qp.counts.sends_done, "send"), count_text(qp.counts.receives_done, "receive")));
  std::vector<stats::Features> instances;
  const auto take = [&](const Qp& each) {
    instances.push_back(stats::features_of(each));
    instances.back().insert({{"the state", state_text(each.state)},
                             {"pd", object_name(each.pd)},
                             {"the port", port_text(each)},
                             {"the destination", each.path ? path_text(*each.path) : "not set"}});
  };
  for (const auto& other : std::span(qp.process->qps).last(std::min(qp.process->qps.size(), kQpsSearched))) {
    if (instances.size() < kQpsCompared && other->life.made.site == qp.life.made.site && other->has_worked() &&
        !other->failure)
      take(*other);
  }
  const std::string others = count_text(instances.size(), "QP") + " from the same line that worked";
  take(qp);
  for (const std::string& line : differences(instances, others))
    finding.evidence.push_back(fmt::format("on {}, {}", qp_text(qp, seen_from), line));
}

Finding unexplained(const Context& context, const Qp* qp, const QpFailure& failure) {
  Finding finding = unexplained_status(failure.wc.status, failure.injected ? "the status was injected"
                                                          : qp == nullptr || !failure.work
                                                              ? "the trace does not hold the request"
                                                              : "no requirement that rdmatrace checks is broken");
  if (qp == nullptr || failure.injected) return finding;
  if (failure.wc.status == IBV_WC_RETRY_EXC_ERR && qp->dest_qp_num) {
    // A DC initiator's earlier requests may have gone to other peers, and tell nothing of this one.
    if (qp->type == IBV_QPT_DRIVER) {
      finding = {Rule::Unexplained, "its DC target did not answer", "the target or the path to it is gone",
                 finding.fix};
    } else if (qp->has_worked()) {
      finding = {Rule::Unexplained, "the peer stopped answering",
                 "the connection had worked, so the peer's QP or the path to it is gone", finding.fix};
    } else {
      finding = {
          Rule::Unexplained, "the peer never answered", "no request on this QP ever succeeded",
          fmt::format("check that the peer's QP was in RTR with dest_qp_num {}, rq_psn {} and this port's address",
                      hex_text(qp->qp_num), hex_text(qp->sq_psn.value_or(0)))};
    }
    finding.evidence.push_back("this end is on " + port_text(*qp));
    add_own_end(*qp, failure.polled.time, finding);
  }
  add_circumstances(context, *qp, *qp, finding);
  if (!qp->dest_qp_num) return finding;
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
          .process = &process,
          .at = closed,
          .count = failure.flushes + failure.others,
          .seen_values = {{glossary::Topic::Status, static_cast<int>(failure.wc.status),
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
  return Finding{.rule = Rule::PostWrongState,
                 .reason = "it was posted after the program had closed the QP",
                 .cause = drained(context, process, failure, closed).cause,
                 .fix = "close a QP only after its last request has completed"};
}

Finding explain_qp(const Context& context, const Qp& qp, const QpFailure& failure) {
  const Process& process = *qp.process;
  const std::optional<Moment> closed = closed_at(qp, failure);
  Verdict verdict = closed ? sent_after_closing(context, qp, failure, *closed) : std::nullopt;
  if (closed && !verdict) return drained(context, process, failure, *closed);
  const Work* work = failure.work ? &*failure.work : nullptr;
  if (!verdict && !failure.injected) {
    verdict = explain_any_with_its_wr_id(context, qp, failure, work);
    const FailedRequest failed = {qp, work, failure.wc.status, failure.polled.time};
    if (!verdict) verdict = any_broken_requirement(context, failed);
    // A peer's leaving, which find_peers_that_left tells of, is no fault of that peer or of a link.
    const bool may_have_left = qp.peer != nullptr ? verdict && verdict->has(kIsEnding)
                                                  : !verdict || (verdict->likely && !verdict->links.empty());
    if (may_have_left && qp.connection != nullptr && was_left(*qp.connection))
      return drained(context, process, failure, qp.connection->closed.value_or(Moment{}));
    if (Verdict vanished = may_have_left ? client_vanished(context, failed) : std::nullopt) verdict = vanished;
  }
  Finding finding = verdict ? *verdict : unexplained(context, &qp, failure);
  // Whatever the reason, a send that its own device refused went wrong in this process or on its host.
  const bool is_local = failure.wc.status == IBV_WC_LOC_PROT_ERR || failure.wc.status == IBV_WC_LOC_QP_OP_ERR;
  if (finding.rule == Rule::Unexplained && is_local && work != nullptr && !work->is_receive)
    finding.culprits = Processes{&process};
  add_symptom(context, process, &qp, work, failure, finding);
  if (qp.is_srd) finding.follows_object = &qp;  // Its flushes come here, and its errors go to find_srd_errors.
  if (qp.successor != nullptr && qp.successor->has_worked()) {
    finding.severity = Severity::Warning;
    finding.evidence.emplace_back("the program reset the QP, and it worked again");
  }
  return finding;
}

/// The flushes of a QP can be polled after it was destroyed, and those of an SRQ name no request of its own.
Verdict explain_stray(const Context& context, const Process& process, const QpFailure& failure) {
  const auto closed = std::ranges::find_if(process.qps, [&](const auto& qp) {
    return (qp->send_cq == failure.cq || qp->recv_cq == failure.cq) && (qp->failure || qp->closed());
  });
  if (failure.others == 0 && closed != process.qps.end())
    return (*closed)->drained ? Verdict(drained(context, process, failure, (*closed)->drained.value_or(Moment{})))
                              : std::nullopt;
  Finding finding = unexplained(context, nullptr, failure);
  add_symptom(context, process, nullptr, nullptr, failure, finding);
  return finding;
}

/// A failed completion that the recorder counted, and whose record is gone.
void add_counted(const Context& context, const Process& process, const format::FailedCompletions& counted,
                 Findings& findings) {
  const Time time = process.trace->clock().time(counted.first_ticks);
  if (counted.count == 0 || time < context.job.since() || time > context.job.until()) return;
  const bool is_flush = counted.status == IBV_WC_WR_FLUSH_ERR;
  Finding& finding =
      add(findings, process, {time, 0},
          unexplained_status(counted.status, "its record was dropped or overwritten, so the trace does not show why"));
  finding.symptom = fmt::format("a request{} on QP {} failed with {}", wr_id_text(counted.wr_id),
                                hex_text(counted.qp_num), status_text(counted.status));
  finding.fix = "trace it again with a larger --size";
  finding.values = {{"status", counted.status}, {"wr_id", counted.wr_id}, {"vendor_err", counted.vendor_err}};
  finding.follows_object = finding.qp = process.qp(counted.qp);
  finding.follows_process = is_flush ? &process : nullptr;
  finding.count = counted.count;
  finding.injected = counted.injected != 0;
  finding.seen_values = {{glossary::Topic::Status, counted.status,
                          fmt::format("{} polled it at {}", process_text(process), context.when(time)), !is_flush}};
}

}  // namespace

void find_failed_completions(const Context& context, const Process& process, Findings& findings) {
  std::vector<std::pair<const QpFailure*, Finding>> all;
  std::set<uint32_t> recorded;  // Statuses.
  bool has_several = false;  // A QP that fails again after its first error is one fault, whatever the later statuses.
  const auto take = [&](const QpFailure& failure, Verdict verdict) {
    if (failure.flushes != 0) recorded.insert(IBV_WC_WR_FLUSH_ERR);
    if (failure.others != 0) recorded.insert(uint32_t{failure.wc.status});
    has_several = has_several || failure.others > 1;
    if (verdict) all.emplace_back(&failure, std::move(*verdict));
  };
  for (const auto& qp : process.qps) {
    if (qp->failure) take(*qp->failure, explain_qp(context, *qp, *qp->failure));
    for (const model::SrdError& error : qp->srd_errors) recorded.insert(uint32_t{error.first.wc.status});
  }
  for (const QpFailure& failure : process.stray_failures) take(failure, explain_stray(context, process, failure));

  // A failure that cannot be explained only because its records are gone is no new fault if one like it was explained.
  std::stable_partition(all.begin(), all.end(), [](const auto& each) { return each.second.rule != Rule::Unexplained; });
  std::map<std::pair<uint32_t, uint64_t>, size_t> explained;  // By status and the line of the poll.
  for (auto& [failure, finding] : all) {
    const std::pair<uint32_t, uint64_t> kind = {uint32_t{failure->wc.status}, failure->polled.site};
    const bool lacks_records = finding.qp == nullptr || !failure->work || finding.qp->is_opaque ||
                               !process.knows(kKeys, finding.qp->life.made.time);
    if (finding.rule != Rule::Unexplained && finding.is_error()) explained.try_emplace(kind, findings.size());
    if (finding.rule == Rule::Unexplained && lacks_records && explained.contains(kind) &&
        !(process.knows(kTraffic) && process.knows(kControlCalls))) {
      findings[explained[kind]].count_is_partial = true;
    } else {
      findings.push_back(std::move(finding));
    }
  }
  for (const format::FailedCompletions& counted : process.trace->header().failed_completions) {
    if (!has_several && !recorded.contains(counted.status)) add_counted(context, process, counted, findings);
  }
}

}  // namespace rdmatrace::rules
