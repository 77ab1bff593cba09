// Faults of a port or of the path, as opposed to the code.
#include <algorithm>

#include "tracer/api/constants.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Port;
using model::PortState;

constexpr size_t kCountersShown = 8;

PortId id_of(const Process& process, ObjectId context, uint32_t port) {
  const model::Device* device = process.device(context);
  return {process.trace->process().host, device != nullptr ? device->name : "", port};
}

/// Counters that rise with healthy traffic say nothing.
bool is_telling(std::string_view name) {
  constexpr std::string_view kWords[] = {"err",     "down", "discard", "drop",    "timeout", "retry",
                                         "retrans", "seq",  "dup",     "nak",     "rnr",     "overrun",
                                         "out_of",  "cnp",  "ecn",     "recovery"};
  return std::any_of(std::begin(kWords), std::end(kWords),
                     [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

uint64_t rise_of(const std::string& counter, const PortState& before, const PortState& after) {
  const auto value = [&](const PortState& state) {
    return state.counters.contains(counter) ? state.counters.at(counter) : 0;
  };
  return value(after) - std::min(value(after), value(before));
}

/// The snapshot that a failure at `time` caused, if it caused one.
const PortState* state_at(const Port* port, Time time) {
  if (port == nullptr) return nullptr;
  const PortState& state = port->near(time - kMillisecond);
  return std::abs(state.time - time) <= kPortSnapshotLag &&
                 (&state != &port->states.front() || state.state != IBV_PORT_ACTIVE)
             ? &state
             : nullptr;
}

void add_counters(const Process& process, ObjectId device, uint32_t number, Time time, Finding& finding) {
  const Port* port = process.port(device, number);
  const PortState* state = state_at(port, time);
  if (state == nullptr) return;
  std::vector<std::string> moved;
  for (const auto& [name, value] : state->counters) {
    const uint64_t rise = rise_of(name, port->states.front(), *state);
    if (rise != 0 && is_telling(name) && moved.size() < kCountersShown)
      moved.push_back(fmt::format("{} rose by {}", base::printable(name), rise));
  }
  if (!moved.empty())
    finding.evidence.push_back(
        fmt::format("on {}, since the device was opened: {}", port_text(process, device, number), list_text(moved)));
}

bool was_down(const Qp& qp, Time time) {
  const Port* port = qp.process->port(qp.context, qp.port);
  if (const PortState* state = state_at(port, time);
      state != nullptr && state->state != IBV_PORT_ACTIVE && state->state != IBV_PORT_NOP)
    return true;
  const Time worked =
      std::max({qp.sends.last_success, qp.receives.last_success, qp.connected.value_or(qp.life.made).time});
  const auto& events = qp.process->async_events;
  return std::any_of(events.begin(), events.end(), [&](const model::AsyncEvent& event) {
    const bool is_ours =
        event.type == IBV_EVENT_DEVICE_FATAL || (event.type == IBV_EVENT_PORT_ERR && event.port == qp.port);
    return is_ours && event.context == qp.context && event.got.time >= worked &&
           event.got.time <= time + kPortSnapshotLag;
  });
}

/// It is up again, but has been down at some time since the device was opened.
bool has_flapped(const Qp& qp, Time time) {
  const Port* port = qp.process->port(qp.context, qp.port);
  const PortState* state = state_at(port, time);
  return state != nullptr && rise_of("link_downed", port->states.front(), *state) != 0;
}

}  // namespace

Finding port_went_down(const Context& context, const Process& process, ObjectId device, uint32_t port, Time time) {
  const std::string name = port_text(process, device, port);
  const PortState* state = state_at(process.port(device, port), time);
  const bool is_down = state != nullptr && state->state != IBV_PORT_ACTIVE;
  Finding finding{.rule = Rule::PortDown,
                  .reason = name + " went down",
                  .fix =
                      "this is the fabric, not the code: check the link, its cable and its switch port, and whether "
                      "the interface was taken down"};
  finding.cause = is_down ? fmt::format("at {} its state was {}", context.when(state->time),
                                        describe::constant_name(api::kPortState, state->state))
                          : "the port was DOWN for a while";
  for (const model::AsyncEvent& event : process.async_events) {
    const bool tells =
        event.context == device &&
        (event.type == IBV_EVENT_DEVICE_FATAL ||
         (event.port == port && (event.type == IBV_EVENT_PORT_ERR || event.type == IBV_EVENT_PORT_ACTIVE)));
    if (tells && finding.evidence.size() < 4)
      finding.evidence.push_back(fmt::format("{} came at {}", describe::constant_name(api::kEventType, event.type),
                                             context.when(event.got.time)));
  }
  add_counters(process, device, port, time, finding);
  finding.subject = id_of(process, device, port);
  finding.culprits = Processes{&process};
  return finding;
}

Verdict port_down(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (was_down(qp, failed.noticed)) return port_went_down(context, *qp.process, qp.context, qp.port, failed.noticed);
  const Qp* peer = qp.peer;
  if (peer == nullptr) return std::nullopt;
  const Time then = peer->failure ? peer->failure->polled.time : failed.noticed_at_peer();
  if (!was_down(*peer, then)) return std::nullopt;
  return port_went_down(context, *peer->process, peer->context, peer->port, then);
}

Verdict path_lost(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  if (failed.status && has_flapped(qp, failed.noticed)) {
    Finding finding = port_went_down(context, *qp.process, qp.context, qp.port, failed.noticed);
    finding.likely = true;
    return finding;
  }
  const Qp* peer = qp.peer;
  if (peer == nullptr || !failed.is_any({IBV_WC_RETRY_EXC_ERR}) || !peer->connected || peer->is_opaque ||
      !peer->process->sees_end)
    return std::nullopt;
  const std::string from = port_text(*qp.process, qp.context, qp.port);
  const std::string to = port_text(*peer->process, peer->context, peer->port);
  const Time worked = std::max(qp.sends.last_success, qp.receives.last_success);
  Finding finding{.rule = qp.has_worked() ? Rule::PathLost : Rule::AddressUnreachable,
                  .reason = fmt::format("the path from {} to {} {}", from, to,
                                        qp.has_worked() ? "was lost" : "never carried a packet"),
                  .cause = fmt::format("the peer, {}, was alive and connected, and no acknowledgement came from it",
                                       qp_text(*peer, qp)),
                  .fix = qp.has_worked() ? "this is the fabric, not the code: check the switches, routes, neighbour "
                                           "entries and flow control between the two ports"
                                         : "check that the two GIDs are of one type and network, that UDP port 4791 is "
                                           "not filtered, and that the network carries path_mtu"};
  finding.likely = !qp.has_worked() || !model::share_a_clock(*qp.process, *peer->process);
  if (peer->failure && peer->failure->wc.status == IBV_WC_RETRY_EXC_ERR) finding.likely = !qp.has_worked();
  if (worked != 0) finding.evidence.push_back("the connection last worked at " + context.when(worked));
  if (qp.timeout && qp.retry_cnt) {
    const Time each = Time{4096} << std::min<unsigned>(*qp.timeout, 31);
    finding.evidence.push_back(fmt::format("timeout {} and retry_cnt {} give {} tries of {} each", *qp.timeout,
                                           *qp.retry_cnt, *qp.retry_cnt + 1, base::duration_text(each)));
    if (each < kShortestSafeTimeout)
      finding.fix = "raise timeout: it is so short that a healthy network can miss it; " + finding.fix;
  }
  add_counters(*qp.process, qp.context, qp.port, failed.noticed, finding);
  if (peer->failure && to != from)
    add_counters(*peer->process, peer->context, peer->port, peer->failure->polled.time, finding);
  finding.subject =
      PathId(std::minmax({id_of(*qp.process, qp.context, qp.port), id_of(*peer->process, peer->context, peer->port)}));
  return finding;
}

}  // namespace rdmatrace::rules
