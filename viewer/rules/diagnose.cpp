#include "viewer/rules/diagnose.hpp"

#include "viewer/rules/saw/saw.hpp"
#include "viewer/rules/window.hpp"

namespace rdmatrace::rules {

// The checks watch the traces as they are read. Then each process is searched for what failed or is stuck. Each pass
// over the job may read the findings before it, since a process with an error of its own waits or ends because of that
// error. None changes them.
#define CHECKS rnr_stalls, lenient_provider, src_qp_undefined, reused_buffers, queue_sizes, objects_per_message
#define PROCESS_PASSES                                                                                        \
  find_failed_calls, find_failed_completions, find_srd_errors, find_bad_events, find_crash, find_stuck_calls, \
      find_stuck_requests, find_stuck_in_rings, find_lost_connections, find_hidden_devices, find_slow_peers
#define JOB_PASSES                                                                                          \
  find_dropped_requests, find_lost_messages, find_unowed_waits, find_waits, find_stalls, find_first_to_end, \
      find_fatal_failures, find_peers_that_left, find_stragglers, find_open_endings, find_slow_links

using MakeCheck = std::unique_ptr<Check>();
using ProcessPass = void(const Context&, const Process&, Findings&);
using JobPass = void(const Context&, Findings&);
MakeCheck CHECKS;
ProcessPass PROCESS_PASSES;
JobPass JOB_PASSES;

namespace {

/// A program that finds its data wrong exits or aborts with no RDMA failure, and then advice on buffers bears on that.
void drop_unasked_advice(Findings& findings) {
  const auto gave_up = [](const Finding& finding) {
    return (finding.rule == Rule::EndedBadly || finding.rule == Rule::Crash) && finding.process->fate() == Fate::GaveUp;
  };
  const auto has_cause = [](const Finding& finding) { return finding.is_error() && finding.rule != Rule::Crash; };
  const bool may_be_bad_data = std::ranges::any_of(findings, gave_up) && std::ranges::none_of(findings, has_cause);
  std::erase_if(findings, [&](const Finding& finding) {
    return finding.has(kAdvice) && !(may_be_bad_data && finding.has(kCorrupts));
  });
}

bool is_live_or_long(const model::Job& job) {
  return std::ranges::any_of(job.processes(), [&](const Process& process) {
    return process.fate() == Fate::Running || process.end_time() - job.start() >= kLongRun;
  });
}

}  // namespace

Diagnoser::Diagnoser() {
  for (MakeCheck* make : {CHECKS}) checks_.push_back(make());
}

model::LoadOptions Diagnoser::watching(model::LoadOptions options) {
  options.observers.add(pauses_);
  options.observers.add(latencies_);
  for (const auto& check : checks_) options.observers.add(*check);
  return options;
}

Diagnosis Diagnoser::diagnose(const model::Job& job, symbols::Symbolizer& symbolizer, const DiagnoseOptions& options) {
  const saw::Questions questions(options.saw, options.saw_log);
  if (options.peer) options.peer->require_in(job);
  const Context context = {job,
                           symbolizer,
                           pauses_,
                           latencies_,
                           options.hang_after,
                           questions.fault_address(),
                           options.time_of_day.value_or(is_live_or_long(job)),
                           options.wanted || !is_too_short_for_pace(job)};
  Findings findings;
  for (ProcessPass* pass : {PROCESS_PASSES}) {
    for (const Process& process : job.processes()) {
      if (process.known_until().value_or(read::kEndOfTime) >= job.since()) pass(context, process, findings);
    }
  }
  drop_calls_made_good_later(job, findings);
  for (JobPass* pass : {JOB_PASSES}) pass(context, findings);
  for (const auto& check : checks_) check->report(context, findings);
  if (!options.wanted) find_earlier_faults(context, options, findings);
  if (!options.advice) drop_unasked_advice(findings);
  const Findings unfolded = questions.any() ? findings : Findings{};
  Diagnosis diagnosis;
  diagnosis.shows_time_of_day = context.shows_time_of_day;
  date_symptoms(context, findings);
  Findings roots = roots_of(context, std::move(findings));
  if (options.peer) std::erase_if(roots, [&](const Finding& root) { return !concerns(job, *options.peer, root); });
  if (options.wanted) std::erase_if(roots, std::not_fn(options.wanted));
  diagnosis.findings = finished(context, std::move(roots));
  if (!options.wanted) add_faults_that_last(context, options, diagnosis.findings);
  if (questions.any()) {
    saw::Search search(job, unfolded, diagnosis.findings);
    if (questions.line) diagnosis.saw = saw::answer_line(context, search, *questions.line).answer;
    if (questions.log != nullptr) diagnosis.saw_log = saw::answer_log(context, search, *questions.log);
  }
  // After folding, so that the consequences of an ignored finding do not come up in its place.
  std::erase_if(diagnosis.findings, [&](const Finding& finding) {
    const bool is_ignored = options.ignored.contains(finding.rule);
    diagnosis.ignored += is_ignored && finding.severity != Severity::Note ? 1 : 0;
    return is_ignored;
  });
  return diagnosis;
}

}  // namespace rdmatrace::rules
