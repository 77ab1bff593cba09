// What a failed completion showed, whatever its cause.
#include "viewer/glossary/providers.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::QpFailure;

/// How a failed completion came to be seen: "polled at 1.2 in main (a.c:3)".
std::string seen_text(const Context& context, const Process& process, const QpFailure& failure) {
  if (!failure.found) return "polled " + context.when_and_where(process, failure.polled);
  const api::Search at = failure.found->at;
  return fmt::format("found in the ring of {} when the {}, {}", object_name(failure.cq),
                     at == api::Search::QpQuery   ? "program queried a QP"
                     : at == api::Search::Change  ? "program changed the state of a QP"
                     : at == api::Search::Destroy ? "program destroyed a queue"
                                                  : "process ended",
                     context.when_and_where(process, failure.polled));
}

}  // namespace

void add_symptom(const Context& context, const Process& process, const QpFailure& failure, const std::string& subject,
                 Finding& finding) {
  const uint32_t status = failure.wc.status;
  const std::string seen = seen_text(context, process, failure);
  const bool is_flush = status == IBV_WC_WR_FLUSH_ERR;
  finding.symptom = subject + (is_flush ? " was flushed" : " failed with " + status_text(status));
  finding.values.emplace_back("status", status);
  if (failure.found) {
    finding.values.emplace_back("wqe_counter", failure.found->wqe_counter);
  } else {
    finding.values.emplace_back("wr_id", uint64_t{failure.wc.wr_id});
  }
  const uint32_t vendor_err = failure.wc.vendor_err;
  finding.values.emplace_back("vendor_err", vendor_err);
  const std::string vendor = vendor_err != 0 ? ", with vendor_err " + glossary::vendor_err_text(vendor_err) : "";
  if (!is_flush) finding.evidence.push_back(fmt::format("the completion was {}{}", seen, vendor));
  const model::Cq* cq = find_in(process.cqs, failure.cq);
  const std::string meaning = process.provider(cq != nullptr ? cq->context : 0).vendor_error_text(vendor_err, status);
  // A rule may have given the device's reason as its own.
  if (vendor_err != 0 && !meaning.empty() && (finding.reason.empty() || !meaning.ends_with(finding.reason)))
    finding.evidence.push_back(meaning);
  if (failure.flushes != 0)
    finding.evidence.push_back(
        fmt::format("{}{} with {} followed from it{}",
                    process.traffic_whole_from > failure.first_time || failure.found ? "at least " : "",
                    count_text(failure.flushes, "completion"), status_text(IBV_WC_WR_FLUSH_ERR),
                    is_flush ? ", the first " + seen : ""));
  if (!is_short_wr_id(failure.wc.wr_id)) finding.evidence.push_back("its wr_id is " + hex_text(failure.wc.wr_id));
  if (failure.is_guess) finding.evidence.emplace_back("the CQ gives no qp_num, so the QP was inferred from the wr_id");
  const auto origin = [&](uint32_t as) {
    if (failure.found) return fmt::format("in {}, it was {}, as {}", process_text(process), seen, status_text(as));
    return fmt::format("{} polled it {}, as {}", process_text(process), context.when_and_where(process, failure.polled),
                       status_text(as));
  };
  finding.sightings.push_back({glossary::Topic::Status, static_cast<int>(status), origin(status), !is_flush});
  if (failure.flushes != 0 && !is_flush)
    finding.sightings.push_back({glossary::Topic::Status, IBV_WC_WR_FLUSH_ERR, origin(IBV_WC_WR_FLUSH_ERR), false});
  finding.process = &process;
  finding.count += failure.forgotten_repeats;
  finding.count_is_partial = !is_flush && process.lacks_failures(status);
  finding.noticed = failure.first_time;
  finding.likely = finding.likely || failure.is_guess;
  finding.injected = failure.injected;
  finding.stack = stack_in(failure.evidence);
}

}  // namespace rdmatrace::rules
