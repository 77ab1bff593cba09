// Faults of a port or of the path, as opposed to the code.
#include "viewer/rules/requests/failed_request.hpp"
#include "viewer/rules/requests/gids.hpp"

namespace rdmatrace::rules {
namespace {

using model::Port;
using model::PortState;

PortId id_of(const Process& process, ObjectId context, uint32_t port) {
  return {process.info().host, device_text(process, context), port};
}

/// The snapshot that a failure at `time` caused, if it caused one.
const PortState* state_at(const Port* port, Time time) {
  if (port == nullptr) return nullptr;
  const PortState& state = port->near(time - kMillisecond);
  const bool is_new = &state != &port->states.front() || state.state != IBV_PORT_ACTIVE;
  return is_new && std::abs(state.time - time) <= kPortSnapshotLag ? &state : nullptr;
}

Time last_worked(const Qp& qp) {
  return std::max({qp.sends.last_success, qp.receives.last_success, qp.connected.value_or(qp.life.made).time});
}

/// When the port was last reported to come back after an outage since the QP last worked; kEndOfTime if it never did.
std::optional<Time> reported_outage_end(const Qp& qp, Time noticed) {
  std::optional<Time> end;
  for (const model::AsyncEvent& event : qp.process->async_events) {
    if (event.context != qp.context || event.port != qp.port) continue;
    if (event.type == IBV_EVENT_PORT_ERR && event.got.time >= last_worked(qp) &&
        event.got.time <= noticed + kPortSnapshotLag)
      end = read::kEndOfTime;
    if (event.type == IBV_EVENT_PORT_ACTIVE && end == read::kEndOfTime) end = event.got.time;
  }
  return end;
}

/// Whether the port was down at some time between `began` and `noticed`.
bool was_down(const Qp& qp, Time began, Time noticed) {
  const PortState* state = state_at(qp.own_port(), noticed);
  if (state != nullptr && state->state != IBV_PORT_ACTIVE && state->state != IBV_PORT_NOP) return true;
  return reported_outage_end(qp, noticed) >= began;
}

/// It is up again, but may have been down since the QP last worked. Its counter does not tell when.
bool has_flapped(const Qp& qp, Time noticed, bool is_flush) {
  // An outage that ended before the request was sent cannot have lost it, though it can have broken the QP.
  if (reported_outage_end(qp, noticed)) return is_flush;
  const Port* port = qp.own_port();
  if (port == nullptr) return false;
  uint64_t survived = 0;
  for (const model::AsyncEvent& event : qp.process->async_events) {
    if (event.type == IBV_EVENT_PORT_ERR && event.context == qp.context && event.port == qp.port &&
        event.got.time < last_worked(qp))
      ++survived;
  }
  const PortState* after = port->counted_near(noticed - kMillisecond);
  return after != nullptr && after->rise_since(*port->counted_by(last_worked(qp)), "link_downed") != 0 &&
         after->rise_since(*port->counted_by(0), "link_downed") > survived;
}

Finding flapped(const Context& context, const Qp& qp, Time time) {
  Finding finding = port_went_down(context, *qp.process, qp.context, qp.port, time);
  finding.likely = true;
  const Port* port = qp.own_port();
  if (port != nullptr && port->near(time).state == IBV_PORT_DOWN) return finding;
  finding.reason += " and came back";
  finding.cause =
      "the link was down for a while after the device was opened, and was up again by the time of the failure";
  finding.fix += setting_text(qp, Setting::Timeout);
  return finding;
}

/// Compares the table at the failure with the last one from before the QP was connected.
Verdict lost_gid(const Context& context, const Qp& qp, Time noticed) {
  const Port* port = qp.own_port();
  const PortState* after = state_at(port, noticed);
  if (after == nullptr || !after->has_all_gids || after->link_layer != IBV_LINK_LAYER_ETHERNET || !qp.path ||
      !qp.path->is_global || !qp.has_worked() || qp.type == IBV_QPT_DRIVER)
    return std::nullopt;
  // A link that goes down takes its addresses with it.
  if (after->state != IBV_PORT_ACTIVE || was_down(qp, 0, noticed) || has_flapped(qp, noticed, true))
    return std::nullopt;
  const model::GidEntry* used = nullptr;
  for (const PortState& state : port->states)
    used = state.time <= qp.connected.value_or(Moment{}).time ? state.gid_at(qp.path->sgid_index) : used;
  const model::GidEntry* now = after->gid_at(qp.path->sgid_index);
  if (used == nullptr || (now != nullptr && now->gid == used->gid)) return std::nullopt;
  return Finding{.rule = Rule::GidChanged,
                 .reason = fmt::format("the GID of {} left the table of {}", qp_text(qp), port_text(qp)),
                 .cause = fmt::format("the QP sends from GID {}, and at {} that entry was {}", entry_text(*used),
                                      context.when(after->time), now != nullptr ? entry_text(*now) : "empty"),
                 .evidence = {usable_gids(*after)},
                 .subject = id_of(*qp.process, qp.context, qp.port),
                 .culprits = Processes{qp.process}};
}

PortId id_of(const Qp& qp) { return id_of(*qp.process, qp.context, qp.port); }

/// A message that was sent long ago may have come only with the latest try.
bool has_just_received(const Qp& qp) {
  const Time now = qp.process->known_until().value_or(qp.process->last_seen);
  return std::ranges::any_of(qp.history.spans(), [&](const model::Span& span) {
    return span.moved.receives_done != 0 && now - span.until < kStuckAfter;
  });
}

/// Whether its message has arrived, and for long no acknowledgement has come back.
bool lacks_only_the_answer(const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const model::Cq* cq = find_in(qp.process->cqs, qp.send_cq);
  return !failed.status && failed.work != nullptr && was_received(qp, *failed.work) && cq != nullptr &&
         cq->last_empty_poll.time - failed.work->posted.time >= kStuckAfter && qp.timeout != 0 && !qp.peer->failure &&
         !has_just_received(*qp.peer);
}

/// When `qp` posted a request that got no answer from a peer that was there to give one.
std::optional<Time> cut_at(const Qp& qp) {
  if (!qp.failure) {
    const Work* awaited = qp.sends.oldest_awaited();
    const Work* lost = lacks_only_the_answer({qp, awaited, std::nullopt, 0}) ? awaited : lost_message(qp);
    return lost != nullptr ? std::optional(lost->posted.time) : std::nullopt;
  }
  const Process& other = *qp.peer->process;
  const Time gone =
      std::min(qp.peer->open_until(), other.fate() == Fate::Running ? read::kEndOfTime : other.end_time());
  const Time posted = qp.failure->work ? qp.failure->work->posted.time : qp.failure->first_time;
  const bool was_there = model::on_clock_of(*qp.peer, qp, posted) + kSendDelay < gone;
  // Soft-RoCE flushes a send whose packets its interface refuses.
  const bool was_flushed = qp.failure->wc.status == IBV_WC_WR_FLUSH_ERR && !qp.failure->sends.empty() &&
                           qp.failure->first_time < qp.open_until();
  const bool was_unanswered = qp.failure->wc.status == IBV_WC_RETRY_EXC_ERR || was_flushed;
  return was_there && was_unanswered ? std::optional(posted) : std::nullopt;
}

Context::Cuts cuts_of(const model::Job& job) {
  Context::Cuts cuts;
  for (const Process& process : job.processes()) {
    for (const auto& qp : process.qps) {
      const std::optional<Time> time = qp->peer != nullptr && qp->peer->peer == qp.get() ? cut_at(*qp) : std::nullopt;
      if (!time || id_of(*qp) == id_of(*qp->peer)) continue;
      cuts[id_of(*qp)][id_of(*qp->peer)].insert(job.common_time(process, *time));
      cuts[id_of(*qp->peer)][id_of(*qp)].insert(job.common_time(process, *time));
    }
  }
  return cuts;
}

/// Whether the port of `end`, in any process, had lost its path to a third port too when `failed` went unanswered.
bool is_cut_off(const Context& context, const FailedRequest& failed, const Qp& end, const Qp& other_end) {
  if (!context.cuts) context.cuts = cuts_of(context.job);
  const Time time = context.job.common_time(*failed.qp.process, failed.earliest_try());
  return std::ranges::any_of((*context.cuts)[id_of(end)], [&, other = id_of(other_end)](const auto& cut) {
    const auto& [third, times] = cut;
    return third != other && times.lower_bound(time - kLateNotice) != times.lower_bound(time + kLateNotice);
  });
}

/// Blames the path from `from` to `to`, or the one of those two ports that has lost other paths too.
void add_link(const Context& context, const FailedRequest& failed, const Qp& from, const Qp& to, Finding& finding) {
  finding.links = {{id_of(to), id_of(from)}};
  finding.subject = PathId(std::minmax({id_of(from), id_of(to)}));
  const bool is_the_receivers = is_cut_off(context, failed, to, from);
  if (is_the_receivers == is_cut_off(context, failed, from, to)) return;
  const Qp& end = is_the_receivers ? to : from;
  finding.links = {{id_of(end)}};
  finding.subject = id_of(end);
  finding.evidence.push_back(port_text(end) + " lost its paths to other ports too, and the other end did not");
  finding.fix = fmt::format("check the cable and the switch port of {}; {}", port_text(end), finding.fix);
}

}  // namespace

Finding device_broke(const Context& context, const Process& process, ObjectId device, std::string_view event,
                     Time time) {
  return {.rule = Rule::DeviceFailed,
          .reason = fmt::format("the device {} on {} failed", device_text(process, device), host_text(process)),
          .cause = fmt::format("{} came at {}: the card was reset or removed, or its firmware failed", event,
                               context.when(time)),
          .subject = id_of(process, device, 0),
          .culprits = Processes{&process}};
}

Verdict device_failed(const Context& context, const FailedRequest& failed) {
  for (const auto& [qp, noticed] : failed.ends()) {
    for (const model::AsyncEvent& event : qp->process->async_events) {
      if (event.type == IBV_EVENT_DEVICE_FATAL && event.context == qp->context &&
          event.got.time <= noticed + kPortSnapshotLag)
        return device_broke(context, *qp->process, event.context, "IBV_EVENT_DEVICE_FATAL", event.got.time);
    }
  }
  return std::nullopt;
}

bool was_received(const Qp& qp, const Work& work) {
  return qp.peer != nullptr && format::is_message(work.request.opcode) && qp.peer->has_received(qp.number_of(work));
}

bool has_just_arrived(const Qp& qp, const Work& work) { return was_received(qp, work) && has_just_received(*qp.peer); }

Finding port_went_down(const Context& context, const Process& process, ObjectId device, uint32_t port, Time time) {
  const PortState* state = state_at(process.port(device, port), time);
  Finding finding{.rule = Rule::PortDown,
                  .reason = port_text(process, device, port) + " went down",
                  .cause = state != nullptr && state->state != IBV_PORT_ACTIVE
                               ? fmt::format("at {} its state was {}", context.when(state->time),
                                             describe::constant_name(api::kPortState, state->state))
                               : "the port was DOWN for a while",
                  .rests_on_order = true,
                  .subject = id_of(process, device, port),
                  .culprits = Processes{&process},
                  .links = {{id_of(process, device, port)}}};
  for (const model::AsyncEvent& event : process.async_events) {
    const bool tells = event.context == device && event.port == port &&
                       (event.type == IBV_EVENT_PORT_ERR || event.type == IBV_EVENT_PORT_ACTIVE);
    if (tells && finding.evidence.size() < 4)
      finding.evidence.push_back(fmt::format("{} came at {}", describe::constant_name(api::kEventType, event.type),
                                             context.when(event.got.time)));
  }
  add_counters(process, device, port, time, finding);
  return finding;
}

Verdict port_failed(const Context& context, const FailedRequest& failed) {
  for (const auto& [qp, noticed] : failed.ends()) {
    if (Verdict verdict = lost_gid(context, *qp, noticed)) return verdict;
    if (was_down(*qp, model::on_clock_of(*qp, failed.qp, failed.earliest_try()), noticed))
      return port_went_down(context, *qp->process, qp->context, qp->port, noticed);
  }
  return std::nullopt;
}

void add_own_end(const Qp& qp, Time noticed, Finding& finding) {
  add_counters(*qp.process, qp.context, qp.port, noticed, finding);
  const std::optional<GidUse> source = qp.has_worked() ? std::nullopt : gid_use(qp);
  if (!source || !qp.path) return;
  finding.evidence.push_back(fmt::format("it sends from GID {} to {}", entry_text(source->entry), path_text(*qp.path)));
  if (const model::GidEntry* best = best_gid(*source->table); best->index != source->entry.index)
    finding.fix +=
        "; try another GID index" + better_index_text(*qp.process, qp.connected.value_or(Moment{}).site, best);
}

Verdict path_lost(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  for (const auto& [end, noticed] : failed.ends()) {
    if (failed.status && has_flapped(*end, noticed, end == &qp && failed.is_any({IBV_WC_WR_FLUSH_ERR})))
      return flapped(context, *end, noticed);
  }
  const Qp* peer = qp.peer;
  if (peer == nullptr) return std::nullopt;
  const Work* lost = failed.status ? nullptr : lost_message(qp);
  const bool is_unanswered = lost == nullptr && lacks_only_the_answer(failed);
  Verdict too_large = failed.status     ? first_large_packets_lost(failed)
                      : lost != nullptr ? first_large_packets_lost({qp, lost, std::nullopt, failed.noticed})
                                        : std::nullopt;
  if (too_large) {
    add_link(context, failed, qp, *peer, *too_large);
    return too_large;
  }
  if ((lost == nullptr && !is_unanswered && !failed.is_any({IBV_WC_RETRY_EXC_ERR})) || !peer->connected ||
      peer->is_opaque || !peer->process->knows(kCalls, peer->life.made.time))
    return std::nullopt;
  const std::string from = port_text(is_unanswered ? *peer : qp);
  const std::string to = port_text(is_unanswered ? qp : *peer);
  Finding finding{.rule = qp.has_worked() ? Rule::PathLost : Rule::AddressUnreachable,
                  .reason = fmt::format("the path from {} to {} {}", from, to,
                                        qp.has_worked() ? "was lost" : "never carried a packet"),
                  .cause = fmt::format("the peer, {}, was alive and connected, and no acknowledgement came from it",
                                       qp_text(*peer, qp)),
                  .rests_on_order = qp.has_worked()};
  if (lost != nullptr)
    finding.cause =
        fmt::format("{} sent {}, and {} arrived, though {} had a receive posted and polled for it", qp_text(qp),
                    count_text(qp.counts.messages, "message"), peer->counts.receives_done, qp_text(*peer, qp));
  // A later try may yet get through.
  if (!failed.status && qp.process->fate() == Fate::Running &&
      qp.process->known_until() < failed.earliest_try() + retries_of(qp).longest_wait())
    finding.severity = Severity::Warning;
  if (!qp.has_worked())
    finding.fix =
        "check that the two GIDs are of one type and network, that UDP port 4791 is not filtered, and that the network "
        "carries path_mtu";
  // A peer's QP can fail unseen, so the path is certain only if the peer was still trying too.
  const model::QpFailure* theirs = failed.peers_failure();
  finding.likely = !qp.has_worked() || theirs == nullptr || theirs->wc.status != IBV_WC_RETRY_EXC_ERR;
  if (qp.has_worked()) finding.evidence.push_back("the connection last worked at " + context.when(last_worked(qp)));
  if (qp.timeout && qp.retry_cnt) {
    finding.evidence.push_back(retries_text(qp));
    if (!retries_of(qp).is_endless && retries_of(qp).longest_try < kShortestSafeTimeout)
      finding.fix = "raise timeout: it is so short that a healthy network can miss it; " + finding.fix;
  }
  finding.fix += setting_text(qp, qp.has_worked() ? Setting::Timeout : Setting::Device);
  add_own_end(qp, failed.noticed, finding);
  if (theirs != nullptr && to != from)
    add_counters(*peer->process, peer->context, peer->port, theirs->polled.time, finding);
  add_link(context, failed, is_unanswered ? *peer : qp, is_unanswered ? qp : *peer, finding);
  return finding;
}

}  // namespace rdmatrace::rules
