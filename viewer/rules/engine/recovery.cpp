// Whether a fault is over. It is once its process, or the next start of it, is seen to succeed at what had failed.
// Silence proves nothing, since a server that nobody can reach is silent too.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

using model::Connection;

void end_incident(Finding& finding, Time time, std::string because) {
  if (finding.over_since && *finding.over_since <= time) return;
  finding.over_since = time;
  finding.over_because = std::move(because);
}

bool is_at(const Finding& finding, const Process& process, ObjectId context, uint32_t port) {
  return std::ranges::count(finding.links, Link{{finding.process->info().host, device_text(process, context), port}}) !=
         0;
}

void end_with_the_outage(const Process& process, Finding& finding) {
  Time down = finding.last_noticed() - kMillisecond;
  for (const model::AsyncEvent& event : process.async_events) {
    if (event.type == IBV_EVENT_PORT_ERR && is_at(finding, process, event.context, event.port))
      down = std::max(down, event.last_time);
  }
  for (const model::AsyncEvent& event : process.async_events) {
    if (event.type == IBV_EVENT_PORT_ACTIVE && event.last_time > down &&
        is_at(finding, process, event.context, event.port))
      end_incident(finding, event.last_time, "the port came back");
  }
  for (const auto& [context, device] : process.devices) {
    for (const auto& [number, port] : device.ports) {
      if (!is_at(finding, process, context, number)) continue;
      if (const model::PortState& last = port.states.back(); last.time > down && last.state == IBV_PORT_ACTIVE)
        end_incident(finding, last.time, "the port was active");
      if (const std::optional<Time> seen = process.seen_active(context, number); seen > down)
        end_incident(finding, seen.value_or(0), "the port was active");
    }
  }
}

void end_with_a_success(const Context& context, const Process& process, Finding& finding) {
  const Connection* hit = finding.connections.empty() ? nullptr : finding.connections.back();
  const bool was_refused = hit != nullptr && !hit->opened;
  const bool was_cut = hit == nullptr || hit->failed_with == IBV_WC_RETRY_EXC_ERR || !finding.links.empty() ||
                       hit->end == Connection::End::PeerDisconnected;
  const auto makes_good = [&](const Success& success) {
    // Old connections go on working in a process that can make no new one.
    if (was_refused) return success.is_new_connection && (hit->is_incoming || success.on->peer == hit->peer);
    // The program has yet to deal with a broken connection that it has not closed.
    if (hit != nullptr && hit->process == &process && (hit->is_open() || hit->end == Connection::End::ProcessEnded))
      return success.on == hit;
    // A handshake shows that the path works, and not that a request does.
    if (success.is_new_connection && (!was_cut || finding.has(kOwnFault))) return false;
    return finding.links.empty() || is_at(finding, process, success.on->context, success.on->port) ||
           (hit != nullptr && success.on->peer.address == hit->peer.address);
  };
  // Completions that were due before the failure may be polled just after it.
  const Time after = finding.last_noticed() + (was_refused ? 0 : kWindDown);
  const std::vector<Success>& successes = context.successes(process);
  auto first = std::ranges::upper_bound(successes, after, {}, &Success::time);
  constexpr ptrdiff_t kSuccessesTried = 4096;  // For each of perhaps thousands of symptoms.
  const auto last = first + std::min(successes.end() - first, kSuccessesTried);
  first = std::find_if(first, last, makes_good);
  if (first != last)
    end_incident(finding, first->time, first->is_new_connection ? "a new connection opened" : "a request succeeded");
}

/// What a client did to its own connection is over for the server once that connection is closed.
void end_with_the_client(Finding& finding) {
  const Connection* hit = finding.connections.empty() ? nullptr : finding.connections.back();
  // Without rdma_cm, only its having been there first tells a server from its client.
  const bool is_server =
      hit != nullptr &&
      (hit->is_incoming || (hit->id == 0 && hit->peer_process != nullptr && finding.process->fate() == Fate::Running &&
                            hit->peer_process->trace->start() > finding.process->trace->start()));
  if (!is_server || !hit->closed || !finding.links.empty() || finding.process->ended_badly()) return;
  if (finding.rule == Rule::PeerLeft ||
      (hit->peer_process != finding.process && finding.culprits == Processes{hit->peer_process}))
    end_incident(finding, std::max(hit->closed->time, finding.last_noticed()), "the client's connection was closed");
}

}  // namespace

const std::vector<Success>& Context::successes(const Process& process) const {
  const auto [entry, is_new] = known_successes.try_emplace(&process);
  std::vector<Success>& all = entry->second;
  if (!is_new) return all;
  for (const Connection& each : process.connections) {
    // A QP is connected without a packet, so only rdma_cm's handshake proves the path.
    if (each.opened && each.id != 0) all.push_back({*each.opened, &each, true});
  }
  for (const auto& qp : process.qps) {
    if (qp->connection == nullptr || !qp->has_worked()) continue;
    // A send on UC completes whether or not it arrives.
    for (const model::Span& span : qp->history.spans()) {
      if (span.moved.receives_done != 0 || (span.moved.sends_done != 0 && qp->was_acknowledged()))
        all.push_back({span.from, qp->connection, false});
    }
    all.push_back({std::max(qp->was_acknowledged() ? qp->sends.last_success : 0, qp->receives.last_success),
                   qp->connection, false});
  }
  std::ranges::sort(all, {}, &Success::time);
  return all;
}

void see_whether_over(const Context& context, Finding& finding) {
  const Process& process = *finding.process;
  // A slow link has its own measure of whether it is over, and no new start mends it.
  if (process.rank() || finding.rule == Rule::SlowLink) return;
  for (const Process* start : {&process, process.successor}) {
    if (start == nullptr || finding.lasts) continue;
    if (finding.rule == Rule::PortDown) end_with_the_outage(*start, finding);
    end_with_a_success(context, *start, finding);
  }
  end_with_the_client(finding);
  // A new start mends what was wrong with a process, and not what was wrong with its link or its connections.
  const bool blames_an_end =
      finding.has(kIsEnding) && process.fate() != Fate::Running && finding.follows_process != nullptr;
  const Process* next = (blames_an_end ? *finding.follows_process : process).successor;
  if (next != nullptr && (blames_an_end || finding.lasts || (finding.links.empty() && finding.connections.empty())))
    end_incident(finding, next->trace->start(), process_text(*next) + " was started anew");
}

}  // namespace rdmatrace::rules
