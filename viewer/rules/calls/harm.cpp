// Decides whether a failed call did harm. Libraries probe for what works, so most failures in a healthy job did none.
#include "viewer/rules/calls/failed_call.hpp"

namespace rdmatrace::rules {
namespace {

using model::Failure;

enum class Harm {
  None,
  Possible,  // It is a note, unless nothing else explains why the process gave up or stalled.
  CleanUp,   // An object could not be destroyed.
  Certain,
};

/// Programs post until a queue is full, and go on when it has room or with another queue.
bool may_be_back_pressure(const Process& process, const Failure& failure) {
  if (!failure.refusal || process.fate() == Fate::GaveUp || process.fate() == Fate::Crashed) return false;
  const bool is_habit = std::ranges::any_of(process.failures, [&](const Failure& other) {
    return other.recovered && other.call.at.site == failure.call.at.site && other.call.error == failure.call.error;
  });
  if (is_habit || failure.call.error != ENOMEM) return is_habit;
  const uint64_t requests = process.traffic_seen - failure.traffic_before;
  // A receive that does not fit loses no data.
  if (failure.refusal->work && failure.refusal->work->is_receive) return requests != 0;
  const Qp* qp = failure.qp;
  const bool was_reaped =
      qp != nullptr && (qp->sends.last_success > failure.call.end ||
                        (qp->counts.sends_done != 0 && qp->counts.sends_done >= qp->counts.signalled));
  return was_reaped && requests >= kRequestsThatShowWork;
}

/// A running process may yet post again, unless it has gone on to other work and left the queue unpolled.
bool may_try_again(const Process& process, const Failure& failure) {
  const model::Cq* cq = failure.qp != nullptr ? find_in(process.cqs, failure.qp->send_cq) : nullptr;
  return process.fate() == Fate::Running && (process.traffic_seen - failure.traffic_before < kRequestsThatShowWork ||
                                             cq == nullptr || cq->last_empty_poll.time > failure.last_time);
}

/// No library can do its work without the objects that these calls make or change.
bool is_essential(const Failure& failure) {
  const ObjectKind made = failure.call.type->returns();
  return made == ObjectKind::Mr || made == ObjectKind::Qp || made == ObjectKind::Cq || made == ObjectKind::Srq ||
         made == ObjectKind::Ah || made == ObjectKind::Pd || made == ObjectKind::Umem || failure.qp != nullptr ||
         failure.event || failure.call.type->has(format::kHidesObject);
}

bool ended_soon_after(const Process& process, const Failure& failure) {
  return process.end_time() - failure.last_time < kTimeToGiveUp;
}

bool fails_every_handshake(const Process& server) {
  constexpr ptrdiff_t kClientsThatShowAFault = 3;
  const auto opened = std::find_if(server.connections.rbegin(), server.connections.rend(),
                                   [](const model::Connection& each) { return each.opened.has_value(); });
  return std::count_if(server.connections.rbegin(), opened, std::mem_fn(&model::Connection::was_accepted)) >=
         kClientsThatShowAFault;
}

/// The peer's program said no, which a protocol may provide for, and this one went on. Or a client lost its patience.
bool is_handled_rejection(const Process& process, const Failure& failure) {
  const bool is_rejection = failure.event && failure.event->type == RDMA_CM_EVENT_REJECTED;
  const model::CmId* id = is_rejection ? find_in(process.ids, failure.event->id.id) : nullptr;
  if (id != nullptr && id->is_passive) return !fails_every_handshake(process);
  if (id == nullptr || failure.event->status != kConsumerReject || (id->peer != nullptr && !id->peer->rejected))
    return false;
  const auto is_later = [&](const Call& call) { return call.at.time > failure.last_time; };
  const Call* last = last_call(process);
  return (process.fate() == Fate::Finished && (id->life.ended || id->peer != nullptr)) ||
         (last != nullptr && is_later(*last)) || std::ranges::any_of(process.unfinished, is_later);
}

/// A failure that is harmless elsewhere is not if the process gave up on it. An empty channel is routine, so that
/// counts only the first time.
Verdict gave_up_on_last_call(const Context& context, const Process& process) {
  const Call* last = last_call(process);
  if (last == nullptr || !last->failed || process.fate() != Fate::GaveUp || process.has_several_threads ||
      process.end_time() - last->end >= kTimeToGiveUp || last->end < context.job.since() ||
      (last->error == EAGAIN && process.empty_channel.at.time != last->end))
    return std::nullopt;
  Failure failure;
  failure.call = *last;
  const auto kept = std::ranges::find(process.failures, last->end, &Failure::last_time);
  Finding finding = explain_failure(context, process, kept != process.failures.end() ? *kept : failure);
  if (kept == process.failures.end()) finding.subject = {};
  return finding.has(kGivesNoCause) ? std::nullopt : Verdict(finding);
}

/// A server that turns a client away has lost that client, however well it serves the next.
bool cost_a_client(const Process& process, const Failure& failure) {
  if (failure.event || failure.call.is(CallId::rdma_accept) || is_known_probe(process, failure)) return false;
  return std::ranges::any_of(failure.connections, [&](const model::Connection* client) {
    const Time given_up = client->closed ? client->closed->time : process.known_until().value_or(0) - kStuckAfter;
    const bool was_made_good =
        failure.recovered && failure.recovered->time > client->requested && failure.recovered->time < given_up;
    return client->is_incoming && !client->was_accepted && !client->opened && given_up > client->requested &&
           !was_made_good;
  });
}

Harm harm_of(const Process& process, const Failure& failure) {
  if (failure.drops_request || (!failure.call.type->has(format::kDestroys) && cost_a_client(process, failure)))
    return Harm::Certain;
  if (failure.recovered || is_known_probe(process, failure)) return Harm::None;
  if (may_be_back_pressure(process, failure)) return Harm::Possible;
  if (failure.refusal) return Harm::Certain;  // The request was dropped, however well the rest went.
  if (failure.call.type->has(format::kDestroys)) return Harm::CleanUp;

  const uint64_t requests = process.traffic_seen - failure.traffic_before;
  if (is_handled_rejection(process, failure)) return requests >= kRequestsThatShowWork ? Harm::None : Harm::Possible;
  const uint64_t creations = process.creations_seen - failure.creations_before;
  const bool failed = process.fate() == Fate::GaveUp || process.fate() == Fate::Crashed;

  const bool by_library = middleware_at(process, failure.call.at.site) != Middleware::None;
  const bool did_more = failure.similar_success || requests != 0 || (!process.knows(kAllQueues) && creations != 0);
  // A server that only waits, or is only written to, shows that it went on by what it made.
  if (!failed && !is_essential(failure) && failure.call.type->call_class != format::CallClass::Cm && creations != 0 &&
      !did_more && !by_library)
    return Harm::Possible;
  if (process.fate() == Fate::Finished) return did_more || by_library ? Harm::None : Harm::Certain;
  if (by_library && !is_essential(failure) && (did_more || creations != 0 || !failed)) return Harm::None;

  const bool went_on =
      requests >= kRequestsThatShowWork || (!process.knows(kAllQueues) && creations >= kCreationsThatShowWork);
  const bool interrupted_work = failed && failure.traffic_before != 0 && ended_soon_after(process, failure);
  if (went_on && !interrupted_work) return Harm::None;
  return did_more ? Harm::Possible : Harm::Certain;
}

std::string sequel_text(const Context& context, const Process& process, const Failure& failure) {
  if (failure.recovered_by != nullptr) {
    return fmt::format(
        "{} then succeeded{}, {}", failure.recovered_by->name, failure.recovered ? "" : " for something else",
        context.when_and_where(process, failure.recovered.value_or(failure.similar_success.value_or(Moment{}))));
  }
  if (failure.refusal) return "the process went on posting after such failures";
  if (is_known_probe(process, failure)) return "programs make this call to find out whether it works";
  const uint64_t requests = process.traffic_seen - failure.traffic_before;
  return requests != 0 ? "the process went on to carry traffic" : "the process went on without it";
}

Finding as_note(const Context& context, const Process& process, const Failure& failure, Finding finding) {
  const std::string symptom = symptom_text(trace_inwards(process, failure));
  if (finding.has(kGivesNoCause)) finding.cause = symptom;
  finding.symptom = symptom + ", and the program " + (failure.recovered || failure.refusal ? "recovered" : "went on");
  finding.reason.clear();
  finding.act.clear();
  finding.evidence = {sequel_text(context, process, failure)};
  finding.fix = "nothing, unless the program should not have had to fall back";
  finding.rule = Rule::Recovered;
  finding.underlying.reset();
  finding.severity = Severity::Note;
  finding.stack.clear();
  for (SeenValue& seen_value : finding.seen_values) seen_value.is_cause = false;
  return finding;
}

/// Calls that were overwritten may hold a recovery, and more repeats.
void note_missing_records(const Process& process, const Failure& failure, Finding& finding) {
  const model::Knowledge later_calls = failure.refusal ? kTraffic : kControlCalls;
  finding.count_is_partial = !process.knows(kObjects) || !process.knows(later_calls, failure.call.end);
  if (!process.knows(kObjects) || (!failure.refusal && !process.knows(kControlCalls, failure.last_time)))
    finding.evidence.emplace_back("some later calls are missing, and the program may have recovered in one of them");
}

std::string noun_of(ObjectKind kind) {
  if (kind == ObjectKind::Channel) return "completion channel";
  std::string name(format::kObjectNames[static_cast<size_t>(kind)]);
  if (name.size() <= 3 && kind != ObjectKind::CmId) std::ranges::transform(name, name.begin(), toupper);
  return name;
}

/// A clean-up that fails once is untidy. One that fails each time, and is never made good, uses something up.
void add_leak(const Process& process, const Failure& failure, Finding& finding) {
  std::map<ObjectKind, uint64_t> leaked;
  for (const auto& [id, object] : process.live) leaked[format::kind_of(id)] += object.destroy_failed ? 1 : 0;
  const uint64_t own = leaked[format::kind_of(failure.call.object)];
  if (own < 2) return;
  std::vector<std::string> counts;
  for (const auto& [kind, count] : leaked) {
    if (count != 0) counts.push_back(count_text(count, noun_of(kind)));
  }
  const auto closed =
      static_cast<uint64_t>(std::ranges::count_if(process.connections, [](const model::Connection& each) {
        return each.opened && each.closed && each.end != model::Connection::End::ProcessEnded;
      }));
  const char* at_least = process.knows(kControlCalls) ? "" : "at least ";
  finding.reason +=
      fmt::format("; it is a leak{}: {}{} were never freed", closed >= 2 && own >= closed ? " for each connection" : "",
                  at_least, list_text(counts));
  finding.values.emplace_back("leaked", own);
  if (process.last_creation > failure.call.end)
    finding.evidence.emplace_back(
        "the process went on making objects, so the leak grows until it reaches a limit on descriptors, "
        "locked memory or the device's objects");
  finding.count = 0;
  for (const Failure& each : process.failures) finding.count += each.call.type == failure.call.type ? each.count : 0;
}

/// The processes that gave up, or that others waited for, with no error to say why.
std::set<const Process*> stopped_without_reason(const Context& context, const Findings& findings) {
  std::set<const Process*> stopped;
  for (const Process& process : context.job.processes()) {
    if (process.fate() == Fate::GaveUp || process.fate() == Fate::Crashed) stopped.insert(&process);
  }
  for (const Finding& finding : findings) {
    const bool has_stalled = finding.is_wait && finding.severity != Severity::Note && !finding.has(kIsEnding);
    if (has_stalled && finding.follows_process != nullptr) stopped.insert(finding.follows_process);
  }
  for (const Finding& finding : findings) {
    if (!finding.is_error()) continue;
    const bool only_says_that_it_ended = finding.follows_process == finding.process && finding.has(kMayFollowWait);
    if (!only_says_that_it_ended) stopped.erase(finding.process);
    for (const Process* affected : finding.affected) stopped.erase(affected);
  }
  return stopped;
}

}  // namespace

bool did_no_harm(const Process& process, const Failure& failure) { return harm_of(process, failure) == Harm::None; }

void find_failed_calls(const Context& context, const Process& process, Findings& findings) {
  const Failure* clean_up = nullptr;  // One warning stands for all of a process's.
  for (const Failure& failure : process.failures) {
    Finding finding = explain_failure(context, process, failure);
    const Harm harm = finding.severity == Severity::Note ? Harm::None : harm_of(process, failure);
    note_missing_records(process, failure, finding);
    if (harm == Harm::CleanUp) {
      finding.severity = Severity::Warning;
      finding.lasts = true;
      finding.connections.clear();
      if (clean_up == nullptr) add_leak(process, failure, finding);
      finding.subject = clean_up = clean_up != nullptr ? clean_up : &failure;
    }
    if ((finding.rule == Rule::SendQueueFull || finding.rule == Rule::ReceiveQueueFull) &&
        may_try_again(process, failure))
      finding.severity = Severity::Warning;
    const bool is_harmless = harm == Harm::None || harm == Harm::Possible;
    findings.push_back(is_harmless ? as_note(context, process, failure, std::move(finding)) : std::move(finding));
  }
}

void find_fatal_failures(const Context& context, Findings& findings) {
  const std::set<const Process*> stopped = stopped_without_reason(context, findings);
  for (const Process& process : context.job.processes()) {
    if (!stopped.contains(&process)) continue;
    const Failure* latest = nullptr;
    for (const Failure& failure : process.failures) {
      const Harm harm = harm_of(process, failure);
      const bool ends_with_it = harm == Harm::CleanUp && process.last_action.at.time <= failure.last_time;
      if ((harm == Harm::Possible || ends_with_it) && (latest == nullptr || failure.last_time > latest->last_time))
        latest = &failure;
    }
    Verdict verdict = gave_up_on_last_call(context, process);
    if (!verdict && latest != nullptr) verdict = explain_failure(context, process, *latest);
    if (!verdict) continue;
    verdict->likely = true;
    verdict->noticed = std::max(verdict->noticed, process.last_progress);
    verdict->evidence.push_back(fmt::format("no later call made it good, and the process {}",
                                            process.ended_badly() ? ended_text(process) : "stalled"));
    findings.push_back(std::move(*verdict));
  }
}

}  // namespace rdmatrace::rules
