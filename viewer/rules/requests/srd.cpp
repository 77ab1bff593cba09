// Failed requests on EFA's SRD QPs. Such a QP outlives its errors and sends to many peers, so each kind of error is
// judged by itself, and by what became of its destination.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using glossary::Fault;
using model::SrdError;

struct SrdCase {
  const Context& context;
  const Qp& qp;
  const SrdError& error;
  const Qp* destination;                // Null unless it was traced.
  const glossary::VendorError* reason;  // Null if the device gave none that is known.

  [[nodiscard]] uint32_t status() const { return error.first.wc.status; }
  [[nodiscard]] Time noticed() const { return error.first.polled.time; }
  [[nodiscard]] bool is(Fault fault) const { return reason != nullptr && reason->fault == fault; }
  [[nodiscard]] std::string destination_text() const {
    if (destination != nullptr) return qp_text(*destination, qp);
    return fmt::format("QP {}{}", hex_text(error.remote_qpn), error.path ? " at " + path_text(*error.path) : "");
  }
};

/// The same checks of keys and sizes as on any QP.
Verdict bad_request(const SrdCase& failed) {
  const std::optional<Work>& work = failed.error.first.work;
  const FailedRequest request = {failed.qp, work ? &*work : nullptr, failed.status(), failed.noticed(),
                                 failed.destination};
  const bool is_local = request.is_any({IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_PROT_ERR});
  if (is_local)
    return explain_request(failed.context, work && work->is_receive ? kReceiveFailed : kLocalError, request);
  return failed.destination != nullptr && request.is_any({IBV_WC_REM_ACCESS_ERR})
             ? explain_request(failed.context, kAccessRefused, request)
             : std::nullopt;
}

Verdict destination_gone(const SrdCase& failed) {
  const Qp* peer = failed.destination;
  const uint32_t status = failed.status();
  if (peer == nullptr ||
      (status != IBV_WC_REM_INV_RD_REQ_ERR && status != IBV_WC_RESP_TIMEOUT_ERR && status != IBV_WC_REM_ABORT_ERR))
    return std::nullopt;
  const Process& other = *peer->process;
  const bool is_estimate = !share_a_clock(other, *failed.qp.process);
  // A peer that lost the path too may have left because of that.
  const model::QpFailure* theirs = peer->first_error();
  if (status == IBV_WC_RESP_TIMEOUT_ERR && theirs != nullptr && theirs->wc.status == status) return std::nullopt;
  const Time noticed = failed.noticed() + (is_estimate ? kEndedTogether : 0);
  // A device whose QP is gone still answers, so silence is not explained by that.
  const std::optional<Moment> closed = status != IBV_WC_RESP_TIMEOUT_ERR ? peer->closed() : std::nullopt;
  const bool has_closed = closed && closed->time <= noticed;
  const bool is_unrecorded = other.fate() == Fate::Unrecorded;
  const bool has_ended = other.knows(kFinalState) && other.fate() != Fate::Running && &other != failed.qp.process &&
                         other.end_time() <= noticed && (status != IBV_WC_RESP_TIMEOUT_ERR || is_unrecorded);
  if (!has_closed && !has_ended) return std::nullopt;
  Finding finding = has_closed ? peer_closed(failed.context, *peer, failed.qp) : peer_died(failed.context, other);
  finding.likely = finding.likely || is_estimate || (!has_closed && is_unrecorded);
  return finding;
}

Finding in_the_devices_words(const SrdCase& failed) {
  if (failed.reason == nullptr) return unexplained_status(failed.status(), "the device gave no reason that is known");
  const bool is_silence = failed.is(Fault::PeerStopped) || failed.is(Fault::PeerUnreachable);
  Finding finding{.rule = failed.is(Fault::PeerUnreachable)   ? Rule::AddressUnreachable
                          : failed.is(Fault::ReceiveTooShort) ? Rule::ReceiveTooSmall
                                                              : Rule::SrdError,
                  .reason = std::string(failed.reason->meaning),
                  .cause = "the device gave that reason, as vendor_err " +
                           glossary::vendor_err_text(failed.error.first.wc.vendor_err),
                  .fix = as_clause(failed.reason->advice)};
  if (is_silence) add_counters(*failed.qp.process, failed.qp.context, failed.qp.port, failed.noticed(), finding);
  return finding;
}

/// The device gives up on a send after a few tries, and the program is expected to send it again.
Finding no_receive(const SrdCase& failed, bool has_other_error) {
  const Process& process = *failed.qp.process;
  const SrdError& error = failed.error;
  const Time lasted = error.last_time - error.unbroken_since;
  const bool was_last = process.end_time() - error.last_time < kTimeToGiveUp;
  const bool is_open = !error.recovered && was_last && !has_other_error && process.knows(kCalls, error.last_time);
  const bool is_hang = lasted >= failed.context.hang_limit() && process.fate() != Fate::Finished;
  // A send that failed just before the process gave up may have nothing to do with that, unless it was its last act.
  const bool gave_up =
      process.fate() == Fate::GaveUp && (lasted >= kStuckAfter || process.last_progress < error.last_time);
  if (!is_open || !(is_hang || gave_up))
    return {Rule::Recovered, "that is routine on SRD, and does not end the QP",
            fmt::format("the peer, {}, had no receive posted at that moment", failed.destination_text())};
  Finding finding =
      lacked_receive(failed.context, failed.qp, failed.destination, failed.destination_text(),
                     fmt::format("no send reached it from {} on, and the last was refused at {}",
                                 failed.context.when(error.unbroken_since), failed.context.when(error.last_time)));
  finding.fix += "; on SRD the sender must also send again after this status";
  finding.likely = !gave_up || lasted < kStuckAfter;
  if (process.fate() == Fate::Running) finding.severity = Severity::Warning;
  return finding;
}

Finding explain(const SrdCase& failed) {
  if (failed.error.first.injected) return unexplained_status(failed.status(), "the status was injected");
  if (failed.status() == IBV_WC_RNR_RETRY_EXC_ERR) return no_receive(failed, failed.qp.first_error() != nullptr);
  const Verdict verdict = first_verdict(std::array{bad_request, destination_gone}, failed);
  Finding finding = verdict ? *verdict : in_the_devices_words(failed);
  if (failed.error.path && !verdict)
    finding.evidence.push_back(fmt::format("it was sent to {}{}", failed.destination_text(),
                                           failed.destination == nullptr ? ", which is in none of these traces" : ""));
  if (failed.error.recovered) {
    finding.severity = Severity::Warning;
    finding.evidence.push_back("a later request to that peer succeeded, at " +
                               failed.context.when(*failed.error.recovered));
  }
  // As a job ends, libfabric's last handshakes can find their peer gone, and it ignores that.
  if (failed.is(Fault::NoSuchQp) && failed.qp.process->fate() == Fate::Finished && failed.qp.has_worked())
    return {Rule::Recovered, "its destination had gone, and the process finished well all the same", finding.cause};
  return finding;
}

Finding finding_for(const Context& context, const Qp& qp, const SrdError& error) {
  const model::QpFailure& first = error.first;
  const Qp* destination = error.path && first.work
                              ? context.job.qp_at(qp, *error.path, error.remote_qpn, first.work->posted.time)
                              : nullptr;
  const glossary::VendorError* reason =
      qp.process->provider(qp.context).vendor_error(first.wc.vendor_err, first.wc.status);
  Finding finding = explain({context, qp, error, destination, reason});
  add_symptom(context, *qp.process, &qp, first.work ? &*first.work : nullptr, first, finding);
  if (finding.severity == Severity::Note) finding.seen_values.back().is_cause = false;
  finding.count = first.others;
  finding.count_is_partial = !qp.process->knows(kTraffic);
  if (first.wc.status == IBV_WC_RNR_RETRY_EXC_ERR) finding.noticed = error.last_time;
  return finding;
}

}  // namespace

void find_srd_errors(const Context& context, const Process& process, Findings& findings) {
  for (const auto& qp : process.qps) {
    for (const SrdError& error : qp->srd_errors) findings.push_back(finding_for(context, *qp, error));
  }
}

}  // namespace rdmatrace::rules
