#include "viewer/rules/window.hpp"

#include "viewer/rules/calls/failed_call.hpp"

namespace rdmatrace::rules {
namespace {

/// Makes a finished finding of another model of the same traces one of `job`. Its QPs stay behind.
Finding moved_to(const model::Job& job, Finding finding) {
  const auto move = [&](const Process*& process) {
    process = process != nullptr ? &job.processes()[process->index] : nullptr;
  };
  for (const Process** process : {&finding.process, &finding.follows_process, &finding.line_in}) move(*process);
  finding.culprits = finding.culprits.value_or(Processes{});
  for (Processes* some : {&*finding.culprits, &finding.affected, &finding.likewise}) std::ranges::for_each(*some, move);
  finding.qp = nullptr;
  finding.subject = finding.follows_object = {};
  finding.connections.clear();
  finding.consequences.clear();
  finding.shares.clear();
  return finding;
}

bool is_slow_spell(const Finding& fault) { return fault.rule == Rule::Straggler || fault.rule == Rule::SlowLink; }

bool is_cut_off(const model::Job& job) {
  return job.until() != read::kEndOfTime &&
         std::ranges::any_of(job.processes(), [](const Process& each) { return !each.knows(kFinalState); });
}

/// Reads the traces again between these times, and adds the errors and warnings that are `wanted` and new.
void add_from(const Context& context, const DiagnoseOptions& options, Time since, Time until,
              const std::function<bool(const Finding&)>& wanted, Findings& findings) {
  std::vector<const read::Trace*> traces;
  for (const Process& process : context.job.processes()) traces.push_back(process.trace);
  const std::set<const Process*> failed = affected_by_errors(findings);
  const auto is_new = [&](const Finding& fault) {
    return fault.severity != Severity::Note && wanted(fault) &&
           std::ranges::count(findings, fault.rule, &Finding::rule) == 0 &&
           !failed.contains(&context.job.processes()[fault.process->index]);
  };
  Diagnoser diagnoser;
  const model::Job wider(traces, diagnoser.watching({since, until}));
  const DiagnoseOptions same = {.hang_after = options.hang_after,
                                .time_of_day = context.shows_time_of_day,
                                .peer = options.peer,
                                .wanted = is_new};
  for (Finding& fault : diagnoser.diagnose(wider, context.symbolizer, same).findings)
    findings.push_back(moved_to(context.job, std::move(fault)));
  std::ranges::stable_sort(findings, {}, &Finding::severity);
}

}  // namespace

bool is_too_short_for_pace(const model::Job& job) {
  Time end = job.start();
  for (const Process& process : job.processes()) end = std::max(end, process.last_progress);
  return !job.launches().empty() && (job.since() > job.start() || is_cut_off(job)) &&
         end - std::max(job.since(), job.start()) < kShortestSlowPhase;
}

void drop_calls_made_good_later(const model::Job& job, Findings& findings) {
  if (job.until() == read::kEndOfTime) return;
  const auto is_in_doubt = [](const Finding& each) {
    return each.is_error() && std::ranges::count(each.values, "call", &NamedValue::name) != 0 &&
           !each.process->knows(kFinalState);
  };
  std::set<const read::Trace*> traces;
  for (const Finding& finding : findings) {
    if (is_in_doubt(finding)) traces.insert(finding.process->trace);
  }
  std::set<std::pair<const read::Trace*, Time>> harmless;
  for (const read::Trace* trace : traces) {
    const model::Job uncut(std::array{trace}, {.since = job.since()});
    const Process& process = uncut.processes().front();
    for (const model::Failure& failure : process.failures) {
      if (did_no_harm(process, failure)) harmless.emplace(trace, failure.call.at.time);
    }
  }
  std::erase_if(findings, [&](const Finding& each) {
    return is_in_doubt(each) && harmless.contains({each.process->trace, each.at.time});
  });
}

void find_earlier_faults(const Context& context, const DiagnoseOptions& options, Findings& findings) {
  const Time since = context.job.since();
  const auto lived_on = [&](const Process* each) { return each->fate() == Fate::Running || each->end_time() > since; };
  const auto had_trouble = [](const Process* each) {
    return each->trace->has(format::kHadFailure) || each->ended_badly();
  };
  Processes services;
  std::vector<const read::Trace*> traces;
  // A fault of one process may show only beside the traces of its peers, and so may its end.
  for (Processes group : context.job.groups()) {
    std::erase_if(group, [&](const Process* each) { return each->rank() || each->trace->start() >= since; });
    if (std::ranges::none_of(group, lived_on) || std::ranges::none_of(group, had_trouble)) continue;
    services.insert(services.end(), group.begin(), group.end());
  }
  for (const Process* service : services) traces.push_back(service->trace);
  if (traces.empty()) return;
  Diagnoser diagnoser;
  const model::Job before(traces, diagnoser.watching({.until = since - 1}));
  for (const Finding& fault :
       diagnoser.diagnose(before, context.symbolizer, {.ignored = options.ignored, .wanted = &Finding::is_error})
           .findings) {
    const bool is_open = !fault.lasts && (!fault.over_since || fault.over_since > since);
    const Process& process = *services[fault.process->index];
    if (!is_open || !lived_on(&process) || (options.peer && !concerns(before, *options.peer, fault))) continue;
    // The success that ended it may have been overwritten. The totals still show whether anything worked.
    const model::Traffic later = process.history.between(fault.last_time + kWindDown, since);
    if (!process.knows(kTraffic, fault.last_time) && later.sends_done + later.receives_done != 0) continue;
    add(findings, process, {since, 0},
        {.rule = Rule::EarlierFault,
         .reason = fmt::format("the error {} of {}, at {}, may not have been over when the window began", fault.id(),
                               process_text(process), context.when(fault.last_time)),
         .cause = fault.message,
         .values = {{"earlier_rule", std::string(fault.id())}},
         .subject = fault.rule});
  }
}

void add_faults_that_last(const Context& context, const DiagnoseOptions& options, Findings& findings) {
  const Time since = context.job.since();
  const Time until = context.job.until();
  const auto is_wait_within = [&](const Finding& fault) {
    // A process may have been idle for long before the peer that it waits for died.
    const Process* dead = fault.has(kIsEnding) ? fault.follows_process : nullptr;
    const Time began = std::max(fault.first_time, dead != nullptr ? dead->ending().time.value_or(0) : 0);
    return fault.lasts && fault.seen_values.empty() && !is_slow_spell(fault) && began <= until;
  };
  const auto is_spell_within = [&](const Finding& fault) {
    return is_slow_spell(fault) && fault.first_time <= until && (fault.last_time >= since || fault.ongoing);
  };
  const auto is_stall_within = [&](const Finding& fault) {
    return fault.rule == Rule::Stall && fault.first_time <= until && fault.last_time >= since;
  };
  // A stall is measured against the job's other pauses, most of which a window leaves out.
  if (since > context.job.start() && !context.job.launches().empty())
    add_from(context, options, 0, read::kEndOfTime, is_stall_within, findings);
  if (is_cut_off(context.job)) add_from(context, options, since, read::kEndOfTime, is_wait_within, findings);
  if (is_too_short_for_pace(context.job))
    add_from(context, options, std::max<Time>(since - kAroundAShortWindow, 0),
             std::min(until + kAroundAShortWindow, read::kEndOfTime), is_spell_within, findings);
}

}  // namespace rdmatrace::rules
