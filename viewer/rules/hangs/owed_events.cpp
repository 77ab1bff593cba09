// Waits for an event of rdma_cm or of a completion channel, held against what the process is owed and by whom.
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {
namespace {

using model::CmId;
using model::CmState;

/// Where the process waited: in a call, or in something that is not traced, such as poll(2).
struct EventWait {
  const Process& process;
  const Call* call;
  ObjectId channel;  // 0 if it is not known.

  /// If not, another thread may yet take the step that brings the event.
  [[nodiscard]] bool is_alone() const {
    return !process.has_several_threads && (call == nullptr || call->tid == process.last_action.tid);
  }
};

/// In the other states the next step is the program's own.
bool is_owed_an_event(const CmId& id) {
  return id.may_get_other_events || id.state == CmState::Closed || next_step_text(id.state).empty();
}

/// An id that has asked for a connection or accepted one, and whose other end has not taken its next step.
Verdict unanswered_step(const Context& context, const EventWait& wait, const CmId& id) {
  const bool connects = id.state == CmState::Connecting;
  if (!connects && id.state != CmState::Accepting) return std::nullopt;
  const std::string address = describe::socket_address_text(id.destination);
  const bool is_owed = id.peer != nullptr &&
                       (id.peer->state == CmState::Requested || id.peer->state == CmState::Responded) &&
                       !id.peer->life.ended;
  if (is_owed && id.peer->process->knows(kFinalState) &&
      id.peer->process->knows(kControlCalls, id.peer->life.made.time)) {
    const CmId& peer = *id.peer;
    return Finding{
        .rule = Rule::CmState,
        .reason = fmt::format("the peer at {} never called {}", address,
                              connects ? "rdma_accept or rdma_reject" : "rdma_establish"),
        .cause = fmt::format("its {} {}, since {}", object_name(peer.id), state_text(peer.state),
                             context.time_and_place(*peer.process, peer.state_set)),
        .fix =
            connects
                ? "answer every RDMA_CM_EVENT_CONNECT_REQUEST"
                : "make the QP with rdma_create_qp, or else call rdma_establish after RDMA_CM_EVENT_CONNECT_RESPONSE",
        .evidence = {last_action_text(context, *peer.process)},
        .follows_process = peer.process,
        .culprits = Processes{peer.process},
        .affected = {peer.process}};
  }
  if (!connects || wait.call == nullptr) return std::nullopt;
  return Finding{.rule = Rule::Hang,
                 .reason = fmt::format("the connection request to {} has had no answer", address),
                 .cause = "the peer has neither accepted nor rejected it, and the retries have not run out",
                 .fix = "check that the peer's host is up, and that its server reads its CM events and answers them"};
}

Finding nothing_due(std::string reason, std::string cause, std::string fix) {
  return {Rule::CmState, std::move(reason), std::move(cause), std::move(fix)};
}

/// All that a connection can still bring is its end.
Verdict awaits_disconnection(const Context& context, const EventWait& wait, const CmId& id) {
  const CmId* peer = id.peer;
  if (peer == nullptr || peer->disconnected || peer->life.ended) return std::nullopt;
  const Process& other = *peer->process;
  const auto waits_too = [&](const Call& call) {
    return call.is(CallId::rdma_get_cm_event) && EventWait{other, &call, 0}.is_alone();
  };
  // A thread may wait for its peer to leave for as long as the connection lasts, unless it has asked to end it.
  if (!id.disconnected && wait.process.fate() != Fate::GaveUp && std::ranges::none_of(other.unfinished, waits_too))
    return std::nullopt;
  Finding finding = nothing_due(
      fmt::format("only RDMA_CM_EVENT_DISCONNECTED can come for {}, and {} called rdma_disconnect on that connection",
                  object_name(id.id), id.disconnected ? "only this end has" : "neither has"),
      last_action_text(context, other), "have one end call rdma_disconnect when it is done, and the other in reply");
  finding.subject = std::min(&other, &wait.process, [](auto* a, auto* b) { return a->index < b->index; });
  finding.follows_process = &other;
  finding.culprits = Processes{&wait.process, &other};
  finding.affected = {&other};
  return finding;
}

/// Why the id that took the last step brings no event to the wait.
Verdict no_event_from(const Context& context, const EventWait& wait, const CmId& id) {
  const std::string name = object_name(id.id);
  const std::string since = "it has been so since " + context.time_and_place(wait.process, id.state_set);
  const Qp* qp = wait.process.qp(id.qp);
  const bool is_unused = qp != nullptr && qp->counts.exact && qp->counts.sends == 0 && qp->counts.receives == 0;
  if (wait.call != nullptr && id.channel == 0)
    return nothing_due(name + " is synchronous, so its own calls consume its events", "it was made with no channel",
                       "give rdma_create_id the channel that the program waits on, or do not wait");
  if (wait.call != nullptr && id.channel != wait.channel)
    return nothing_due(fmt::format("the events of {} go to {}", name, object_name(id.channel)),
                       fmt::format("no id on {} is owed an event", object_name(wait.channel)),
                       "wait on the id's own channel");
  if (id.state == CmState::Responded) return id_without_qp(id);
  if (id.state == CmState::Established && !id.is_passive && id.channel != 0 && id.told_on != id.channel && is_unused)
    return nothing_due(fmt::format("the RDMA_CM_EVENT_ESTABLISHED of {} had already been delivered", name),
                       fmt::format("{} {}, before rdma_migrate_id moved the id to {}",
                                   id.told_on == 0 ? "the id was synchronous, so rdma_connect consumed the event"
                                                   : "it was read from " + object_name(id.told_on),
                                   context.when_and_where(wait.process, id.state_set), object_name(id.channel)),
                       "call rdma_migrate_id before connecting, or do not wait for that event again");
  if (!is_owed_an_event(id))
    return nothing_due(fmt::format("no event is due, because {} {}", name, state_text(id.state)),
                       since + ", and the next step is the program's own", std::string(next_step_text(id.state)));
  if (wait.call == nullptr || (id.state != CmState::Established && id.state != CmState::Closed)) return std::nullopt;
  if (!id.is_datagram() && id.established && !id.lost) return awaits_disconnection(context, wait, id);
  if (wait.process.fate() != Fate::GaveUp) return std::nullopt;
  return nothing_due(fmt::format("no event is due, because {} has had its last", name),
                     id.is_datagram()
                         ? "a datagram id has no connection: only the client gets RDMA_CM_EVENT_ESTABLISHED"
                         : fmt::format("it {}; {}", state_text(id.state), since),
                     "do not wait for another event of that id");
}

Verdict unowed_cm_event(const Context& context, const EventWait& wait) {
  const Process& process = wait.process;
  const CmId* latest = nullptr;
  std::vector<const CmId*> owed;
  for (const auto& [number, id] : process.ids) {
    if (id.life.ended) continue;
    CmId waiting = id;
    const bool is_own_call = wait.call != nullptr && wait.call->object == id.id;
    if (is_own_call) waiting.state = wait.call->is(CallId::rdma_connect) ? CmState::Connecting : CmState::Accepting;
    // With no call to name the channel, it may be any.
    const bool is_awaited = is_own_call || wait.call == nullptr || id.channel == wait.channel;
    if (Verdict verdict = is_awaited ? unanswered_step(context, wait, waiting) : std::nullopt) return verdict;
    if (is_own_call) return std::nullopt;
    // A server that gives up is not waiting for one more client.
    const bool is_left = id.state == CmState::Listening && process.fate() == Fate::GaveUp && id.last_event;
    if (is_awaited && is_owed_an_event(id) && !is_left) owed.push_back(&id);
    if (latest == nullptr || id.state_set.time > latest->state_set.time) latest = &id;
  }
  if (wait.call != nullptr && owed.size() == 1 && latest->channel != wait.channel) latest = owed.front();
  std::erase_if(
      owed, [&](const CmId* id) { return id == latest || (wait.call == nullptr && id->channel != latest->channel); });
  // An id that is missing may be owed anything.
  if (latest == nullptr || latest->may_get_other_events || !owed.empty() || !wait.is_alone() ||
      !process.knows(kControlCalls))
    return std::nullopt;
  return no_event_from(context, wait, *latest);
}

/// A CQ that was armed, and whose events do not go where the process waits.
Verdict unowed_cq_event(const Context& context, const EventWait& wait) {
  const Process& process = wait.process;
  const model::Cq* armed = nullptr;
  for (const auto& [id, cq] : process.cqs) {
    if (cq.life.ended) continue;
    if (wait.channel != 0 && cq.channel == wait.channel) return std::nullopt;
    if (cq.is_armed() && (wait.channel != 0 || cq.channel == 0)) armed = &cq;
  }
  if (armed == nullptr || !wait.is_alone() || !process.knows(kObjects)) return std::nullopt;
  return Finding{
      .rule = Rule::MissedPoll,
      .reason = armed->channel == 0
                    ? object_name(armed->id) + " has no completion channel"
                    : fmt::format("the events of {} go to {}", object_name(armed->id), object_name(armed->channel)),
      .cause = fmt::format("it was armed {}, and was made {}", context.when_and_where(process, armed->last_notify),
                           context.when_and_where(process, armed->life.made)),
      .fix = "give ibv_create_cq the channel that the program waits on"};
}

/// The events that a program brings about itself: an SRQ's limit gives one, and so does a QP of an SRQ that fails.
Verdict unowed_async_event(const Context& context, const EventWait& wait) {
  const Process& process = wait.process;
  if (!wait.is_alone() || !process.knows(kControlCalls)) return std::nullopt;
  std::string cause;
  for (const auto& qp : process.qps) {
    const model::Srq* srq = find_in(process.srqs, qp->srq);
    const std::optional<Time> spent = process.limit_spent(qp->srq);
    if (qp->is_opaque || (srq != nullptr && (qp->drained || qp->failure) && !qp->life.ended)) return std::nullopt;
    // With no call to show what it waits for, only a limit that it has used before is a sign.
    if (wait.call == nullptr && !spent) continue;
    // A server may only be watching for errors, unless it has taken a step that is meant to bring an event.
    const bool has_set_limit = srq != nullptr && process.last_action.object == srq->id &&
                               process.last_action.call->call_class != format::CallClass::Post;
    if (process.ran_on() && !spent && !has_set_limit && (!qp->drained || qp->life.ended)) continue;
    if (srq == nullptr && qp->drained && cause.empty())
      cause = qp_text(*qp) + " has no SRQ, and so gives no IBV_EVENT_QP_LAST_WQE_REACHED";
    if (srq != nullptr)
      cause = fmt::format(
          "the limit of {} {}; and {} was not moved to the error state, which IBV_EVENT_QP_LAST_WQE_REACHED needs",
          object_name(srq->id),
          spent                   ? "was not set again after its event at " + context.when(*spent)
          : srq->limit_armed != 0 ? "has not been reached"
                                  : "is not armed",
          qp_text(*qp));
  }
  if (cause.empty()) return std::nullopt;
  return Finding{Rule::MissedPoll, "no asynchronous event is due", std::move(cause),
                 "move a QP with an SRQ to IBV_QPS_ERR before waiting for its last WQE; arm a limit with "
                 "ibv_modify_srq, and again after each of its events"};
}

void add_unowed_wait(const Context& context, const EventWait& wait, Verdict verdict, Findings& findings) {
  const Process& process = wait.process;
  const Moment since = wait.call != nullptr ? wait.call->at : process.last_action.at;
  const std::optional<Time> until = process.known_until();
  if (!verdict || until.value_or(since.time) < context.job.since()) return;
  const std::string lasted = until ? " for " + duration_text(*until - since.time) : "";
  verdict->symptom = wait.call != nullptr
                         ? fmt::format("stuck in {}{}", wait.call->name(), lasted)
                         : fmt::format("the process made no call{}, and then {}", lasted, ended_text(process));
  verdict->likely = true;
  if (process.fate() == Fate::Running && verdict->rule != Rule::Hang) verdict->severity = Severity::Warning;
  add_wait(findings, process, since, std::move(*verdict));
}

}  // namespace

void find_unowed_waits(const Context& context, Findings& findings) {
  const std::set<const Process*> explained = affected_by_errors(findings);
  for (const Process& process : context.job.processes()) {
    if (!process.knows(kFinalState) || process.fate() == Fate::Crashed || process.fate() == Fate::Finished) continue;
    const auto lasted = [&](Time since) {
      return process.known_until().value_or(read::kEndOfTime) - since >= stuck_after(process);
    };
    const size_t before = findings.size();
    for (const Call& call : process.unfinished) {
      // A thread for events is still in its call when the others exit.
      const bool was_left = process.ending().how == read::Ending::How::Exit &&
                            (process.has_several_threads || call.tid != process.last_action.tid);
      if (call.depth != 0 || !lasted(call.at.time) || was_left) continue;
      const bool awaits_own_step = call.is(CallId::rdma_connect) || call.is(CallId::rdma_accept);
      const EventWait wait = {process, &call, awaits_own_step ? call.object : call.args["channel"].handle()};
      const auto explain = call.is(CallId::ibv_get_cq_event)                       ? unowed_cq_event
                           : call.is(CallId::ibv_get_async_event)                  ? unowed_async_event
                           : call.is(CallId::rdma_get_cm_event) || awaits_own_step ? unowed_cm_event
                                                                                   : nullptr;
      if (explain != nullptr) add_unowed_wait(context, wait, explain(context, wait), findings);
    }
    if (findings.size() != before || explained.contains(&process) || process.ending().time < context.job.since())
      continue;
    const bool gave_up = process.fate() == Fate::GaveUp;
    const read::CallType* last = process.last_action.call;
    if (last == nullptr || !process.ending().time || !lasted(process.last_seen)) continue;
    const EventWait wait = {process, nullptr, 0};
    Verdict verdict = wait.is_alone() ? lock_left_held(context, process, 0) : std::nullopt;
    // A program that waits with a timeout does so in poll(2), and then gives up.
    if (!verdict && gave_up) verdict = first_verdict(std::array{unowed_cq_event, unowed_async_event}, context, wait);
    if (!verdict && gave_up && last->call_class == format::CallClass::Cm) verdict = unowed_cm_event(context, wait);
    add_unowed_wait(context, wait, std::move(verdict), findings);
  }
}

}  // namespace rdmatrace::rules
