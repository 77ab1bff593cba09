// What may be behind a finding that names no mistake: a step that did nothing, or the input that a process gave up on.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kProcessesAsked = 8;

/// Why a call that succeeded, and was the last on its object, cannot have done what its caller meant.
Verdict idle_call(const Process& process, const Call& call) {
  const Qp* qp = process.qp(call.object);
  const model::CmId* id = find_in(process.ids, call.object);
  if (call.is(CallId::ibv_modify_qp) && !call.args["attr"]["qp_state"] && qp != nullptr && qp->state < IBV_QPS_RTS)
    return guess("its attr_mask lacks IBV_QP_STATE, so the QP stayed in " + state_text(qp->state),
                 "add IBV_QP_STATE to attr_mask");
  for (const std::string_view mask : {"attr_mask", "srq_attr_mask"}) {
    if (call.args[mask] && call.args[mask].number() == 0 && call.type->has(format::kModifies))
      return guess(fmt::format("its {} is 0, so it changed nothing", mask),
                   fmt::format("set the flag of each attribute in {}, such as IBV_SRQ_LIMIT for srq_limit", mask));
  }
  if (call.is(CallId::ibv_create_srq) && call.args.get().parameter("attr")["srq_limit"].number() != 0)
    return guess("it ignores srq_limit", "arm the limit with ibv_modify_srq and IBV_SRQ_LIMIT");
  if (call.is(CallId::rdma_disconnect) && id != nullptr && id->listened)
    return guess("that id is a listener, so no connection was ended",
                 "disconnect the id that RDMA_CM_EVENT_CONNECT_REQUEST brought");
  return std::nullopt;
}

/// The latest step that did nothing. `object` is the only one to look at, unless it is 0.
Verdict idle_step(const Context& context, const Process& process, ObjectId object) {
  const auto of = [&](const Call& call, Verdict verdict) -> Verdict {
    if (!verdict || (object != 0 && call.object != object)) return std::nullopt;
    verdict->cause = fmt::format("{} called {} on {} {}, and {}", process_text(process), call.name(),
                                 object_name(call.object), context.when_and_where(process, call.at), verdict->cause);
    return verdict;
  };
  const model::LastSteps& steps = process.last_steps;
  const auto is_last = [&](const Call& call) {
    return call.type != nullptr && call.at.time >= steps.sent.posted.time && process.knows(kTraffic);
  };
  if (is_last(steps.posted_inside_batch))
    return of(steps.posted_inside_batch, guess("that waits for the lock which ibv_wr_start holds",
                                               "post only after ibv_wr_complete, or build the request into the batch"));
  if (is_last(steps.built_outside_batch))
    return of(steps.built_outside_batch, guess("no batch was open", "begin each batch with ibv_wr_start"));
  if (is_last(steps.aborted_batch))
    return of(steps.aborted_batch, guess("that discards the batch", "end a batch with ibv_wr_complete to post it"));
  if (process.fate() == Fate::Crashed) return std::nullopt;  // A call that does nothing corrupts nothing.
  std::set<ObjectId> seen;
  for (auto call = steps.calls.rbegin(); call != steps.calls.rend(); ++call) {
    if (call->failed || !seen.insert(call->object).second) continue;
    if (Verdict verdict = of(*call, idle_call(process, *call))) return verdict;
  }
  return std::nullopt;
}

Verdict best_guess(const Context& context, const Finding& finding) {
  // A failure is about its own QP and the peer's. A wait or an ending may be about any object.
  for (const Qp* qp : {finding.qp, finding.qp != nullptr ? finding.qp->peer : nullptr}) {
    if (Verdict verdict = qp != nullptr ? idle_step(context, *qp->process, qp->id) : std::nullopt) return verdict;
  }
  const bool is_own_end = finding.has(kIsCrash) ? finding.has(kVague) : finding.rule == Rule::EndedBadly;
  Processes suspects = finding.likewise;
  suspects.resize(std::min(suspects.size(), kProcessesAsked));
  suspects.insert(suspects.end(), {finding.process, finding.follows_process});
  std::erase(suspects, nullptr);
  for (const Process* process : suspects) {
    if (Verdict verdict = finding.is_wait || is_own_end ? idle_step(context, *process, 0) : std::nullopt)
      return verdict;
  }
  for (const Process* process : suspects) {
    const bool is_open = is_own_end || finding.rule == Rule::Hang || finding.rule == Rule::PeerSilent;
    if (Verdict verdict = is_open ? competing_threads(context, *process) : std::nullopt) return verdict;
  }
  Verdict best;
  for (const Process* process : suspects) {
    // Where the finding says what its culprit did wrong, the culprit's last input is beside the point.
    const bool blames_an_end = finding.has(kIsEnding) ? !finding.act.empty() : finding.has(kReasonIsSymptom);
    const bool is_blamed = is_own_end || (process == finding.follows_process && blames_an_end);
    const bool gave_up = process->fate() == Fate::GaveUp || process->fate() == Fate::Crashed;
    Verdict verdict = is_blamed && gave_up ? why_it_gave_up(context, *process) : std::nullopt;
    if (!verdict || (best && std::pair(!best->likely, best->noticed) <= std::pair(!verdict->likely, verdict->noticed)))
      continue;
    if (process != finding.process || finding.likewise.size() > 1)
      verdict->cause = fmt::format("as for {}, {}", process_text(*process), verdict->cause);
    best = std::move(verdict);
  }
  return best;
}

}  // namespace

Verdict competing_threads(const Context& context, const Process& process) {
  const model::LastSteps& steps = process.last_steps;
  const bool takes_events = steps.of_cm_events.competed.has_value();
  const model::Readers& readers = takes_events ? steps.of_cm_events : steps.of_completions;
  if (!readers.competed) return std::nullopt;
  const char* item = takes_events ? "event" : "completion";
  return Finding{
      Rule::EndedBadly, "",
      fmt::format("threads {} and {} of {} both read {}, last {}, and each {} goes to only one of them",
                  readers.earlier, readers.latest, process_text(process), object_name(readers.queue),
                  context.when_and_where(process, *readers.competed), item),
      fmt::format(
          "if a thread waits for its own {0}s, give it its own {1}, or have one thread read and hand each {0} on", item,
          takes_events ? "channel" : "CQ")};
}

void add_guess(const Context& context, Finding& finding) {
  const bool is_open_end = finding.rule == Rule::EndedBadly;
  const Verdict verdict = finding.is_error() || is_open_end ? best_guess(context, finding) : std::nullopt;
  if (!verdict) return;
  const std::string known = is_open_end ? "no failure accounts for it" : as_clause(finding.cause);
  finding.cause = fmt::format("{}; {}{}", known, verdict->likely ? "most likely, " : "", verdict->cause);
  finding.fix = verdict->likely || !finding.has(kIsEnding) ? verdict->fix + "; otherwise " + as_clause(finding.fix)
                                                           : finding.fix + "; there, " + verdict->fix;
  if (!is_open_end) return;
  finding.likely = verdict->likely;
  // Of processes that gave up one after another, the one whose input is known comes first.
  finding.noticed = verdict->noticed != 0 ? verdict->noticed : finding.process->last_action.at.time;
}

}  // namespace rdmatrace::rules
