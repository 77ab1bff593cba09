// Failures of the connection manager, with what the other end was doing if it was traced.
#include <netinet/in.h>

#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::CmId;

constexpr int kInvalidServiceId = 8;
constexpr int kServiceUnsupported = 1;  // The status of a lookup in the UDP port space.
constexpr int kLookupRejected = 2;

/// Both families keep the port in the same place.
std::string_view port_of(std::string_view address) {
  return address.substr(std::min(address.size(), offsetof(sockaddr_in, sin_port)), sizeof(in_port_t));
}

/// The id nearest in time for which `match` holds.
template <class Match>
const CmId* nearest(const Context& context, Time time, const Match& match) {
  const CmId* best = nullptr;
  for (const Process& process : context.job.processes()) {
    for (const auto& [number, id] : process.ids) {
      if ((best == nullptr || std::abs(id.life.made.time - time) < std::abs(best->life.made.time - time)) && match(id))
        best = &id;
    }
  }
  return best;
}

/// A failure has a copy of its id as that stood, which is older than the pairing.
const CmId* other_end(const FailedCall& failed, const CmId& id) {
  const CmId* own = find_in(failed.process.ids, id.id);
  return own != nullptr ? own->peer : nullptr;
}

std::string reason_text(int status) {
  const glossary::Term* term = glossary::find(glossary::Topic::RejectReason, status);
  return fmt::format("reject reason {}{}", status, term != nullptr ? fmt::format(" ({})", term->printed) : "");
}

void add_listener(const Context& context, const CmId& id, Time time, Finding& finding) {
  const CmId* same_port = nearest(context, time, [&](const CmId& other) {
    return other.listened && port_of(other.source) == port_of(id.destination);
  });
  const CmId* unheard = nearest(context, time, [&](const CmId& other) {
    return other.state == model::CmState::Bound && !other.life.ended_before(time) &&
           port_of(other.source) == port_of(id.destination);
  });
  if (same_port == nullptr && unheard != nullptr) {
    finding.evidence.push_back(fmt::format("{} bound {} to that port, and had not called rdma_listen on it",
                                           process_text(*unheard->process), object_name(unheard->id)));
    return;
  }
  const CmId* any = same_port != nullptr
                        ? same_port
                        : nearest(context, time, [](const CmId& other) { return other.listened.has_value(); });
  if (any == nullptr) return;
  const std::string until = any->life.ended ? " until " + context.when(any->life.ended->time) : "";
  finding.evidence.push_back(fmt::format("{} listened on {} from {}{}", process_text(*any->process),
                                         address_text(any->source), context.when(any->listened.value_or(Moment{}).time),
                                         until));
  const std::string_view port = port_of(id.destination);
  if (same_port == nullptr && port_of(any->source) == std::string(port.rbegin(), port.rend())) {
    finding.evidence.emplace_back("the two ports differ only in their byte order");
    finding.fix = "convert the port with htons at both ends";
  } else if (same_port != nullptr && any->port_space != id.port_space) {
    finding.evidence.push_back(fmt::format("the listener's port space is {}, and this id's is {}",
                                           describe::constant_name(api::kPortSpace, any->port_space),
                                           describe::constant_name(api::kPortSpace, id.port_space)));
    finding.fix = "give both ends the same port space in rdma_create_id";
  }
}

/// On RoCE each address of a host is one of its GIDs. Elsewhere the trace does not tell.
bool may_have_address(const Process& process, std::string_view sockaddr) {
  const std::string address = model::Endpoint::of_socket(sockaddr).address;
  const auto is_it = [&](const model::GidEntry& entry) {
    return model::Endpoint::of({true, entry.gid}).address == address;
  };
  for (const auto& [id, device] : process.devices) {
    for (const auto& [number, port] : device.ports) {
      const model::PortState& state = port.states.back();
      const bool is_roce = device.transport != IBV_TRANSPORT_IWARP && state.link_layer == IBV_LINK_LAYER_ETHERNET;
      if (!is_roce || std::ranges::any_of(state.gids, is_it)) return true;
    }
  }
  return process.devices.empty();
}

bool listens_for(const CmId& listener, const CmId& client) {
  if (!listener.listened || port_of(listener.source) != port_of(client.destination)) return false;
  const std::string address = address_text(listener.source);
  const bool is_wildcard = address.starts_with("0.0.0.0 ") || address.starts_with("[::] ");
  return is_wildcard ? may_have_address(*listener.process, client.destination) : listener.source == client.destination;
}

/// The kernel drops a request unanswered while as many as the backlog wait for the listener to take them.
Verdict backlog_full(const Context& context, const CmId& id, Time gave_up) {
  const CmId* listener = nearest(context, id.life.made.time, [&](const CmId& other) {
    return listens_for(other, id) && !other.life.ended_before(gave_up);
  });
  if (listener == nullptr || listener->backlog <= 0 || !listener->process->knows(kCalls, listener->life.made.time))
    return std::nullopt;
  std::set<std::string_view> taken;
  for (const auto& [number, accepted] : listener->process->ids) {
    if (accepted.is_passive && accepted.life.made.time < gave_up) taken.insert(accepted.destination);
  }
  int64_t waiting = 0;
  for (const Process& process : context.job.processes()) {
    for (const auto& [number, other] : process.ids) {
      const bool was_earlier = other.last_step.time < id.last_step.time && !other.life.ended_before(id.last_step.time);
      if (other.is_connecting && other.destination == id.destination && !taken.contains(other.source) && was_earlier)
        ++waiting;
    }
  }
  if (waiting < listener->backlog) return std::nullopt;
  return Finding{
      .rule = Rule::CmAddress,
      .reason = fmt::format("the backlog of the listener on {} was full", address_text(id.destination)),
      .cause = fmt::format("rdma_listen was given a backlog of {}, and {} had not taken {}", listener->backlog,
                           process_text(*listener->process), count_text(waiting, "earlier request")),
      .fix = "have the server read its CM events promptly, and give rdma_listen a larger backlog",
      .values = {{"backlog", listener->backlog}},
      .likely = true};  // Requests that the network lost would look the same.
}

Finding unresolved(const std::string& address, int error, bool is_route) {
  const char* why = error == ENETUNREACH || error == EHOSTUNREACH ? "the kernel has no route to it"
                    : error == ENODEV || error == EADDRNOTAVAIL
                        ? "the route to it leaves through an interface that has no RDMA device"
                    : error != ETIMEDOUT ? "the kernel gave that error"
                    : is_route           ? "the subnet manager did not answer"
                                         : "nobody answered the request for its hardware address";
  return {Rule::CmAddress, fmt::format("{}{} could not be resolved", is_route ? "the route to " : "", address),
          error_text(error) + ": " + why,
          "ping the address, and check with `rdma link` that the interface on the way belongs to an RDMA device"};
}

Finding rejected_by(const Context& context, const CmId* peer, Finding finding) {
  const Process& process = *peer->process;
  const std::optional<Moment> answer = peer->rejected ? peer->rejected : peer->life.ended;
  finding.culprits = Processes{&process};
  finding.follows_process = &process;
  if (answer)
    finding.cause = (peer->rejected ? "it called rdma_reject " : "it destroyed its id without accepting, ") +
                    context.when_and_where(process, *answer);
  if (answer && !peer->rejected)
    finding.fix = "answer the request with rdma_accept, and keep its id while the connection lasts";
  if (!answer) {
    finding.fix = "find why the peer ended";
    finding.cause = fmt::format("it {} without answering", ended_text(process));
    finding.evidence.push_back(last_action_text(context, process));
  }
  // What failed there between the request and the answer is the real reason.
  const auto theirs = std::ranges::find_if(process.failures, [&](const model::Failure& each) {
    return each.last_time >= peer->life.made.time && (!answer || each.call.end <= answer->time) && !each.event &&
           !is_known_probe(process, each);
  });
  if (theirs == process.failures.end()) return finding;
  const Finding reason = explain_failure(context, process, *theirs);
  finding.evidence.push_back(fmt::format("just before, {} there: {}", context.when_and_where(process, theirs->call.at),
                                         symptom_and_reason(reason)));
  finding.fix = "at the peer, " + reason.fix;
  if (!theirs->recovered) finding.follows_object = reason.subject;
  return finding;
}

/// A request that librdmacm dropped has no address in the server's trace, so only the port and the time tie it to `id`.
bool add_dropped_request(const Context& context, const FailedCall& failed, const CmId& id, Finding& finding) {
  const Time rejected = context.job.common_time(failed.process, failed.failure.call.end);
  for (const Process& server : context.job.processes()) {
    const auto drop = std::ranges::find_if(server.failures, [&](const model::Failure& each) {
      return each.drops_request && context.job.common_time(server, each.call.end) < rejected + kEndedTogether &&
             context.job.common_time(server, each.last_time) > rejected - kEndedTogether;
    });
    const auto listens = [&](const auto& entry) { return listens_for(entry.second, id); };
    if (drop == server.failures.end() || std::ranges::none_of(server.ids, listens)) continue;
    finding.cause = fmt::format("librdmacm in {} dropped a request just then", process_text(server));
    finding.culprits = Processes{&server};
    finding.follows_object = &*drop;
    finding.likely = true;
    return true;
  }
  return false;
}

bool had_died(const Context& context, const Process& peer, const FailedCall& failed) {
  return peer.ended_badly() &&
         end_of(context.job, peer) <= context.job.common_time(failed.process, failed.failure.call.end);
}

/// The process that last served this one at the address of `id`, if it has died and was not started again.
const Process* dead_server(const Context& context, const FailedCall& failed, const CmId& id) {
  const model::Endpoint address = model::Endpoint::of_socket(id.destination);
  const Process* server = nullptr;
  for (const model::Connection& each : failed.process.connections) {
    if (each.opened && each.opened < failed.call.end && each.peer == address) server = each.peer_process;
  }
  const bool is_back =
      server != nullptr && server->successor != nullptr && server->successor->trace->start() < failed.call.end;
  return server != nullptr && !is_back && had_died(context, *server, failed) ? server : nullptr;
}

Finding unanswered_request(const Context& context, const FailedCall& failed, const CmId& id) {
  const CmId* peer = other_end(failed, id);
  if (Verdict verdict = peer == nullptr ? backlog_full(context, id, failed.call.end) : std::nullopt) return *verdict;
  Finding finding{
      Rule::CmAddress, address_text(id.destination) + " did not answer the connection request",
      "the request ended with " + printed_error_text(failed.error),
      "check that the peer's host is up, that UDP port 4791 is not filtered, and that its server reads its events"};
  if (peer != nullptr)
    finding.evidence.push_back(fmt::format("{} got the request at {}, and did not accept it in time",
                                           process_text(*peer->process), context.when(peer->life.made.time)));
  return finding;
}

}  // namespace

Verdict device_removed(const Context& context, const FailedCall& failed) {
  const std::optional<model::CmEvent>& event = failed.failure.event;
  if (!event || event->type != RDMA_CM_EVENT_DEVICE_REMOVAL) return std::nullopt;
  return device_broke(context, failed.process, event->id.context, "RDMA_CM_EVENT_DEVICE_REMOVAL", failed.call.end);
}

/// The step fails inside librdmacm, with an error that says nothing of the peer.
Verdict cm_peer_gone(const Context& context, const FailedCall& failed) {
  const std::optional<model::CmEvent>& event = failed.failure.event;
  const CmId* peer = event && event->type == RDMA_CM_EVENT_CONNECT_ERROR ? other_end(failed, event->id) : nullptr;
  if (peer == nullptr || !had_died(context, *peer->process, failed)) return std::nullopt;
  return peer_died(context, *peer->process);
}

Verdict cm_refused(const Context& context, const FailedCall& failed) {
  if (!failed.failure.event) return std::nullopt;
  const auto& [type, status, id] = *failed.failure.event;
  const bool is_lookup =
      type == RDMA_CM_EVENT_UNREACHABLE && (status == kServiceUnsupported || status == kLookupRejected);
  if (type != RDMA_CM_EVENT_REJECTED && !is_lookup) return std::nullopt;
  const std::string address = address_text(id.destination);
  const std::string answer = status > 0 && !is_lookup ? reason_text(status) : fmt::format("status {}", status);
  if (is_lookup ? status == kServiceUnsupported : status == kInvalidServiceId || status == -ECONNREFUSED) {
    if (const Process* dead = dead_server(context, failed, id)) return peer_died(context, *dead);
    Finding finding{Rule::CmNoListener, "nothing listens on " + address,
                    fmt::format("that host answered with {}: no id there listens on {}", answer, address)};
    add_listener(context, id, failed.call.end, finding);
    return finding;
  }
  const CmId* peer = other_end(failed, id);
  const glossary::Term* term = glossary::find(glossary::Topic::RejectReason, is_lookup ? kConsumerReject : status);
  Finding finding{Rule::CmRejected,
                  fmt::format("the peer at {}{} rejected the connection with {}", address,
                              peer != nullptr ? ", " + process_text(*peer->process) + "," : "", answer),
                  term != nullptr ? std::string(term->meaning) : "the peer refused",
                  term != nullptr ? std::string(term->advice) : "look at the peer's log"};
  if (peer != nullptr) return rejected_by(context, peer, std::move(finding));
  if (!add_dropped_request(context, failed, id, finding))
    finding.evidence.emplace_back("the peer is in none of these traces; its own would show why");
  return finding;
}

Verdict cm_address(const Context& context, const FailedCall& failed) {
  const model::Failure& failure = failed.failure;
  if (failure.event && failure.event->status < -1) {
    const auto& [type, status, id] = *failure.event;
    if (type == RDMA_CM_EVENT_ADDR_ERROR || type == RDMA_CM_EVENT_ROUTE_ERROR)
      return unresolved(address_text(id.destination), failed.error, type == RDMA_CM_EVENT_ROUTE_ERROR);
    return type == RDMA_CM_EVENT_UNREACHABLE ? Verdict(unanswered_request(context, failed, id)) : std::nullopt;
  }
  const Call& call = failed.call;
  if (call.is(CallId::rdma_getaddrinfo) && call.result < -1) {
    return Finding{Rule::CmAddress,
                   fmt::format("the name {} could not be resolved", describe::value_text(call.args["node"])),
                   fmt::format("it returned {}, which is a code of getaddrinfo(3) and no errno", call.result),
                   "check the name and the service; print the result with gai_strerror"};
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
    const CmId* holder = nearest(context, call.end, [&](const CmId& other) {
      const bool is_own = other.process == &failed.process && other.id == call.object;
      return !is_own && share_a_clock(*other.process, failed.process) && port_of(other.source) == port_of(local) &&
             other.life.includes(call.end);
    });
    if (holder != nullptr)
      finding.evidence.push_back(
          fmt::format("{} of {} has that port", object_name(holder->id), process_text(*holder->process)));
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

}  // namespace rdmatrace::rules
