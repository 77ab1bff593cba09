// Failed completions that the recorder counted, and whose records are gone. No such failure may pass as a clean run.
#include <algorithm>

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

/// Reports each status that the recorder counted, and of which the trace holds no completion.
class CountedFailures : public Check {
 public:
  void finished(const Process& process) override {
    uint32_t& seen = statuses_.emplace_back();
    const auto note = [&](const model::QpFailure& failure) {
      if (failure.flushes != 0) seen |= bit_of(IBV_WC_WR_FLUSH_ERR);
      // A QP that fails again after its first error is one fault, whatever the later statuses are.
      if (failure.others != 0) seen |= failure.others > 1 ? ~uint32_t{0} : bit_of(failure.wc.status);
    };
    for (const auto& qp : process.qps) {
      if (qp->failure) note(*qp->failure);
      for (const model::SrdError& error : qp->srd_errors) seen |= bit_of(error.first.wc.status);
    }
    std::for_each(process.stray_failures.begin(), process.stray_failures.end(), note);
  }

  void report(const Context& context, Findings& findings) override {
    for (const Process& process : context.job.processes()) {
      const auto& counted = process.trace->header().failed_completions;
      for (size_t index = 0; index < counted.size(); ++index) {
        const Time time = process.trace->clock().time(counted[index].first_ticks);
        const bool is_in_window = time >= context.job.since() && time <= context.job.until();
        if (counted[index].count != 0 && is_in_window && (statuses_[process.index] & bit_of(index)) == 0)
          findings.push_back(finding_for(context, process, counted[index], time));
      }
    }
  }

 private:
  static uint32_t bit_of(uint64_t status) { return 1U << (status < format::kCountedStatuses ? status : 0); }

  static Finding finding_for(const Context& context, const Process& process, const format::FailedCompletions& counted,
                             Time time) {
    const glossary::Term* term = glossary::find(glossary::Topic::Status, counted.status);
    const bool is_flush = counted.status == IBV_WC_WR_FLUSH_ERR;
    const Qp* qp = process.qp(counted.qp);
    return {.rule = Rule::Unexplained,
            .symptom = fmt::format("a request{} on QP {} failed with {}", wr_id_text(counted.wr_id),
                                   hex_text(counted.qp_num), status_text(counted.status)),
            .reason = "its record was dropped or overwritten, so the trace does not show why",
            .cause = term != nullptr ? std::string(term->meaning) : "that is no status that rdma-core defines",
            .evidence = {"the recorder counted it at " + context.when(time)},
            .fix = "trace it again with a larger --size",
            .values = {{"status", counted.status}, {"wr_id", counted.wr_id}, {"vendor_err", counted.vendor_err}},
            .process = &process,
            .at = {time, 0},
            .qp = qp,
            .count = counted.count,
            .injected = counted.injected != 0,
            .sightings = {{glossary::Topic::Status, counted.status,
                           fmt::format("{} polled it at {}", process_text(process), context.when(time)), !is_flush}},
            .blames = is_flush ? &process : nullptr,
            .blames_qp = qp,
            .noticed = time};
  }

  std::vector<uint32_t> statuses_;  // By process, a bit for each status of which its trace holds a completion.
};

}  // namespace

std::unique_ptr<Check> counted_failures() { return std::make_unique<CountedFailures>(); }

}  // namespace rdmatrace::rules
