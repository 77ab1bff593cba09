// Failures of the connection manager, with what the other end was doing if it was traced.
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <algorithm>

#include "tracer/api/constants.hpp"
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/sentences.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::CmId;

constexpr int kInvalidServiceId = 8;
constexpr int kConsumerReject = 28;
constexpr int kServiceUnsupported = 1;  // The status of a lookup in the UDP port space.
constexpr int kLookupRejected = 2;

struct End {
  const Process* process = nullptr;
  const CmId* id = nullptr;
};

/// Both families keep the port in the same place.
std::string_view port_of(std::string_view address) {
  return address.substr(std::min(address.size(), offsetof(sockaddr_in, sin_port)), sizeof(in_port_t));
}

std::string address_text(std::string_view address) {
  std::string text = describe::socket_address_text(address);
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) return text;
  return text.substr(0, colon) + (text.ends_with(":0") ? "" : " port " + text.substr(colon + 1));
}

/// The id nearest in time for which `match` holds.
template <class Match>
End nearest(const Context& context, Time time, const Match& match) {
  End best;
  for (const Process& process : context.job.processes()) {
    for (const auto& [number, id] : process.ids) {
      const bool is_nearer =
          best.id == nullptr || std::abs(id.life.made.time - time) < std::abs(best.id->life.made.time - time);
      if (is_nearer && match(id)) best = {&process, &id};
    }
  }
  return best;
}

End other_end(const Context& context, const CmId& id) {
  if (id.source.empty() || id.destination.empty()) return {};
  return nearest(context, id.life.made.time, [&](const CmId& other) {
    return other.is_passive != id.is_passive && other.source == id.destination && other.destination == id.source;
  });
}

std::string reason_text(int status) {
  const glossary::Term* term = glossary::find(glossary::Topic::RejectReason, status);
  return fmt::format("reject reason {}{}", status, term != nullptr ? fmt::format(" ({})", term->printed) : "");
}

void add_listener(const Context& context, const CmId& id, Time time, Finding& finding) {
  const End same_port = nearest(context, time, [&](const CmId& other) {
    return other.listened && port_of(other.source) == port_of(id.destination);
  });
  const End unheard = nearest(context, time, [&](const CmId& other) {
    return other.state == model::CmState::Bound && !other.life.ended_before(time) &&
           port_of(other.source) == port_of(id.destination);
  });
  if (same_port.id == nullptr && unheard.id != nullptr) {
    finding.evidence.push_back(fmt::format("{} bound {} to that port, and had not called rdma_listen on it",
                                           process_text(*unheard.process), object_name(unheard.id->id)));
    return;
  }
  const End any = same_port.id != nullptr
                      ? same_port
                      : nearest(context, time, [](const CmId& other) { return other.listened.has_value(); });
  if (any.id == nullptr) return;
  const std::string until = any.id->life.ended ? " until " + context.when(any.id->life.ended->time) : "";
  finding.evidence.push_back(fmt::format("{} listened on {} from {}{}", process_text(*any.process),
                                         address_text(any.id->source),
                                         context.when(any.id->listened.value_or(Moment{}).time), until));
  const std::string_view port = port_of(id.destination);
  if (same_port.id == nullptr && port_of(any.id->source) == std::string(port.rbegin(), port.rend())) {
    finding.evidence.emplace_back("the two ports differ only in their byte order");
    finding.fix = "convert the port with htons at both ends";
  } else if (same_port.id != nullptr && any.id->port_space != id.port_space) {
    finding.evidence.push_back(fmt::format("the listener's port space is {}, and this id's is {}",
                                           describe::constant_name(api::kPortSpace, any.id->port_space),
                                           describe::constant_name(api::kPortSpace, id.port_space)));
    finding.fix = "give both ends the same port space in rdma_create_id";
  }
}

/// The kernel drops a request unanswered while as many as the backlog wait for the listener to take them.
Verdict backlog_full(const Context& context, const CmId& id, Time gave_up) {
  const End listener = nearest(context, id.life.made.time, [&](const CmId& other) {
    const bool is_wildcard =
        address_text(other.source).starts_with("0.0.0.0 ") || address_text(other.source).starts_with("[::] ");
    return other.listened && !other.life.ended_before(gave_up) &&
           (other.source == id.destination || (is_wildcard && port_of(other.source) == port_of(id.destination)));
  });
  if (listener.id == nullptr || listener.id->backlog <= 0 ||
      !listener.process->sees_calls_from(listener.id->life.made.time))
    return std::nullopt;
  std::set<std::string_view> taken;
  for (const auto& [number, accepted] : listener.process->ids) {
    if (accepted.is_passive && accepted.life.made.time < gave_up) taken.insert(accepted.destination);
  }
  int64_t waiting = 0;
  for (const Process& process : context.job.processes()) {
    for (const auto& [number, other] : process.ids) {
      waiting += other.is_connecting && other.destination == id.destination && !taken.contains(other.source) &&
                         other.last_step.time < id.last_step.time && !other.life.ended_before(id.last_step.time)
                     ? 1
                     : 0;
    }
  }
  if (waiting < listener.id->backlog) return std::nullopt;
  return Finding{
      .rule = Rule::CmAddress,
      .reason = fmt::format("the backlog of the listener on {} was full", address_text(id.destination)),
      .cause = fmt::format("rdma_listen was given a backlog of {}, and {} had not taken {}", listener.id->backlog,
                           process_text(*listener.process), count_text(waiting, "earlier request")),
      .fix = "have the server read its CM events promptly, and give rdma_listen a larger backlog",
      .values = {{"backlog", listener.id->backlog}},
      .likely = true};  // Requests that the network lost would look the same.
}

Finding unresolved(const std::string& address, int error, bool is_route) {
  Finding finding{
      .rule = Rule::CmAddress,
      .reason = fmt::format("{} could not be resolved", is_route ? "the route to " + address : address),
      .fix = "ping the address, and check with `rdma link` that the interface on the way belongs to an RDMA device"};
  const std::string name = error_text(error) + ": ";
  if (error == ENETUNREACH || error == EHOSTUNREACH) {
    finding.cause = name + "the kernel has no route to it";
  } else if (error == ETIMEDOUT) {
    finding.cause = name + (is_route ? "the subnet manager did not answer"
                                     : "nobody answered the request for its hardware address");
  } else if (error == ENODEV || error == EADDRNOTAVAIL) {
    finding.cause = name + "the route to it leaves through an interface that has no RDMA device";
  } else {
    finding.cause = "the kernel gave " + printed_error_text(error);
  }
  return finding;
}

}  // namespace

Verdict device_removed(const Context& context, const FailedCall& failed) {
  const std::optional<model::CmEvent>& event = failed.failure.event;
  if (!event || event->type != RDMA_CM_EVENT_DEVICE_REMOVAL) return std::nullopt;
  return device_broke(context, failed.process, event->id.context, "RDMA_CM_EVENT_DEVICE_REMOVAL", failed.call.end);
}

Verdict cm_no_listener(const Context& context, const FailedCall& failed) {
  if (!failed.failure.event) return std::nullopt;
  const model::CmEvent& event = *failed.failure.event;
  const bool is_lookup = event.type == RDMA_CM_EVENT_UNREACHABLE && event.status == kServiceUnsupported;
  const bool is_refused =
      event.type == RDMA_CM_EVENT_REJECTED && (event.status == kInvalidServiceId || event.status == -ECONNREFUSED);
  if (!is_lookup && !is_refused) return std::nullopt;
  const std::string address = address_text(event.id.destination);
  Finding finding{.rule = Rule::CmNoListener,
                  .reason = "nothing listens on " + address,
                  .fix =
                      "start the server first, and check its address, port and port space; a TCP socket on that port "
                      "does not count"};
  finding.cause =
      event.status == kInvalidServiceId
          ? fmt::format("that host answered with {}: no id there listens on {}", reason_text(event.status), address)
          : fmt::format("that host answered with status {}: no id there listens on {}", event.status, address);
  add_listener(context, event.id, failed.call.end, finding);
  return finding;
}

Verdict cm_rejected(const Context& context, const FailedCall& failed) {
  if (!failed.failure.event) return std::nullopt;
  const model::CmEvent& event = *failed.failure.event;
  const bool is_lookup = event.type == RDMA_CM_EVENT_UNREACHABLE && event.status == kLookupRejected;
  if (event.type != RDMA_CM_EVENT_REJECTED && !is_lookup) return std::nullopt;
  const glossary::Term* term =
      glossary::find(glossary::Topic::RejectReason, is_lookup ? kConsumerReject : event.status);
  const std::string reason =
      event.status > 0 && !is_lookup ? reason_text(event.status) : fmt::format("status {}", event.status);
  const End peer = other_end(context, event.id);
  const std::string who =
      address_text(event.id.destination) + (peer.id != nullptr ? ", " + process_text(*peer.process) + "," : "");
  Finding finding{.rule = Rule::CmRejected,
                  .reason = fmt::format("the peer at {} rejected the connection with {}", who, reason),
                  .cause = term != nullptr ? std::string(term->meaning) : "the peer refused",
                  .fix = term != nullptr ? std::string(term->advice) : "look at the peer's log"};
  if (peer.id == nullptr) {
    finding.evidence.emplace_back("the peer is in none of these traces; its own would show why");
    return finding;
  }
  finding.culprits = Processes{peer.process};
  if (peer.id->rejected) {
    finding.cause = "it called rdma_reject " + context.when_and_where(*peer.process, *peer.id->rejected);
  } else if (peer.id->life.ended) {
    finding.cause =
        "it destroyed its id without accepting, " + context.when_and_where(*peer.process, *peer.id->life.ended);
  } else {
    finding.evidence.push_back(fmt::format("{}; then it {}", last_action_text(context, *peer.process),
                                           describe::ending_text(*peer.process->trace)));
  }
  // What failed there between the request and the answer is the real reason.
  const Time answered = peer.id->rejected     ? peer.id->rejected->time
                        : peer.id->life.ended ? peer.id->life.ended->time
                                              : read::kEndOfTime;
  for (const model::Failure& theirs : peer.process->failures) {
    if (theirs.last_time < peer.id->life.made.time || theirs.call.end > answered || theirs.event ||
        is_known_probe(*peer.process, theirs))
      continue;
    const Finding reason_there = explain_failure(context, *peer.process, theirs);
    finding.evidence.push_back(fmt::format("just before, {} there: {}",
                                           context.when_and_where(*peer.process, theirs.call.at),
                                           symptom_and_reason(reason_there)));
    finding.fix = "at the peer, " + reason_there.fix;
    if (!theirs.recovered) finding.blames_subject = reason_there.subject;
    break;
  }
  return finding;
}

Verdict cm_address(const Context& context, const FailedCall& failed) {
  const model::Failure& failure = failed.failure;
  const int type = failure.event ? failure.event->type : -1;
  if (failure.event && failure.event->status < -1) {
    const std::string address = address_text(failure.event->id.destination);
    if (type == RDMA_CM_EVENT_ADDR_ERROR || type == RDMA_CM_EVENT_ROUTE_ERROR)
      return unresolved(address, failed.error, type == RDMA_CM_EVENT_ROUTE_ERROR);
    if (type != RDMA_CM_EVENT_UNREACHABLE) return std::nullopt;
    const End peer = other_end(context, failure.event->id);
    if (Verdict verdict = peer.id == nullptr ? backlog_full(context, failure.event->id, failed.call.end) : std::nullopt)
      return verdict;
    Finding finding{.rule = Rule::CmAddress,
                    .reason = address + " did not answer the connection request",
                    .cause = fmt::format("the request ended with {}", printed_error_text(failed.error)),
                    .fix =
                        "check that the peer's host is up, that UDP port 4791 is not filtered, and that the server "
                        "reads its CM events"};
    if (peer.id != nullptr)
      finding.evidence.push_back(fmt::format("{} got the request at {}, and did not accept it in time",
                                             process_text(*peer.process), context.when(peer.id->life.made.time)));
    return finding;
  }
  const Call& call = failed.call;
  if (call.is(CallId::rdma_getaddrinfo) && call.result < -1) {
    return Finding{.rule = Rule::CmAddress,
                   .reason = fmt::format("the name {} could not be resolved", describe::value_text(call.args["node"])),
                   .cause = fmt::format("it returned {}, which is a code of getaddrinfo(3) and no errno", call.result),
                   .fix = "check the name and the service; print the result with gai_strerror"};
  }
  const bool binds = call.is(CallId::rdma_bind_addr) || call.is(CallId::rdma_listen);
  const std::string_view local = call.is(CallId::rdma_listen) && failure.id
                                     ? failure.id->source
                                     : (binds ? call.args["addr"] : call.args["src_addr"]).bytes();
  if (!binds && !call.is(CallId::rdma_resolve_addr)) return std::nullopt;
  if (!local.empty() && failed.error == EADDRINUSE) {
    Finding finding{.rule = Rule::CmAddress,
                    .reason = address_text(local) + " is in use",
                    .cause = "EADDRINUSE: another rdma_cm id is bound to it",
                    .fix = "choose another port, or end its holder; `rdma resource show cm_id` lists them"};
    const End holder = nearest(context, call.end, [&](const CmId& other) {
      return other.id != call.object && port_of(other.source) == port_of(local) && !other.life.ended_before(call.end) &&
             other.life.made.time <= call.end;
    });
    if (holder.id != nullptr)
      finding.evidence.push_back(
          fmt::format("{} of {} has that port", object_name(holder.id->id), process_text(*holder.process)));
    return finding;
  }
  if (!local.empty() && (failed.error == EADDRNOTAVAIL || (binds && failed.error == ENODEV))) {
    return Finding{.rule = Rule::CmAddress,
                   .reason = address_text(local) + " is no address of an RDMA device here",
                   .cause = error_text(failed.error) + (failed.error == ENODEV ? ": its interface has no RDMA device"
                                                                               : ": no interface of this host has it"),
                   .fix = "bind to an address of an interface that `rdma link` lists, or to the wildcard"};
  }
  if (binds || !failed.is_any({ENETUNREACH, EHOSTUNREACH, ETIMEDOUT, ENODEV, EADDRNOTAVAIL})) return std::nullopt;
  return unresolved(address_text(call.args["dst_addr"].bytes()), failed.error, false);
}

void find_lost_connections(const Context& context, Findings& findings) {
  // Only an end that neither closed nor outlived its connection can have taken it down by dying.
  std::map<std::pair<std::string_view, std::string_view>, End> abandoned;
  for (const Process& process : context.job.processes()) {
    const read::Ending& ending = process.ending();
    using How = read::Ending::How;
    if (!process.sees_end || ending.how == How::Running || (ending.how == How::Exit && ending.status == 0)) continue;
    for (const auto& [number, id] : process.ids) {
      if (!id.source.empty() && !id.life.ended && !id.disconnected && !id.lost &&
          process.sees_calls_from(id.life.made.time))
        abandoned[{id.source, id.destination}] = {&process, &id};
    }
  }
  for (const Process& process : context.job.processes()) {
    for (const auto& [number, id] : process.ids) {
      const auto peer = id.lost && id.lost->time >= context.job.since() ? abandoned.find({id.destination, id.source})
                                                                        : abandoned.end();
      if (peer == abandoned.end() || peer->second.process == &process ||
          (id.disconnected && id.disconnected->time < id.lost->time))
        continue;
      Finding finding = peer_died(context, *peer->second.process);
      finding.symptom =
          fmt::format("the connection of {} to {} was lost", object_name(id.id), address_text(id.destination));
      finding.evidence.emplace_back("RDMA_CM_EVENT_DISCONNECTED came though neither end had called rdma_disconnect");
      finding.process = &process;
      finding.at = id.lost.value_or(Moment{});
      finding.noticed = finding.at.time;
      finding.qp = process.qp(id.qp);
      finding.sightings.push_back({glossary::Topic::CmEvent, RDMA_CM_EVENT_DISCONNECTED,
                                   "rdma_get_cm_event gave it " + context.when_and_where(process, finding.at), false});
      if (finding.qp != nullptr && finding.qp->failure)
        finding.sightings.push_back(
            {glossary::Topic::Status, IBV_WC_WR_FLUSH_ERR, "it was polled after the connection was lost", false});
      findings.push_back(std::move(finding));
    }
  }
}

}  // namespace rdmatrace::rules
