// One slow client among a server's many, where all the others run alike.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kFewestConnections = 4;

struct Connection {
  const Qp* qp;
  double per_second;  // Requests sent and messages received.
  double mean_bytes;
  Time began;
  Time ended;
};

std::optional<Connection> measure(const Qp& qp) {
  const uint64_t requests = qp.counts.sends + qp.counts.receives_done;
  const Time began = qp.connected.value_or(Moment{}).time;
  const Time ended = std::max({qp.sends.last_post.time, qp.sends.last_success, qp.receives.last_success});
  // A service's clients come and go, and each asks at a pace of its own for a while.
  const bool is_a_visit = qp.connection != nullptr && qp.connection->is_incoming;
  if (began == 0 || (qp.failure && !qp.drained) || !qp.counts.exact || requests < kStepsToCompare ||
      ended - began < (is_a_visit ? kShortestSlowPhase : kShortestRunToCompare))
    return std::nullopt;
  const auto count = static_cast<double>(requests);
  return Connection{&qp, count * kSecond / static_cast<double>(ended - began),
                    static_cast<double>(qp.counts.bytes_sent + qp.counts.bytes_received) / count, began, ended};
}

/// Whether each QP evidently leads to another client. Several QPs to one client may well have different jobs.
bool lead_to_different_clients(const Process& server, const std::vector<Connection>& connections) {
  std::set<std::pair<const Process*, std::string>> clients;
  for (const Connection& each : connections) {
    const Qp& qp = *each.qp;
    if (qp.peer != nullptr && qp.peer->process == &server) return false;
    clients.emplace(qp.peer != nullptr ? qp.peer->process : nullptr,
                    qp.peer == nullptr && qp.path ? path_text(*qp.path) : "");
  }
  return clients.size() == connections.size();
}

Verdict slow_peer_among(const Process& server, std::vector<Connection> connections) {
  if (connections.size() < kFewestConnections || !lead_to_different_clients(server, connections)) return std::nullopt;
  std::ranges::sort(connections, {}, &Connection::per_second);
  const Connection& slow = connections.front();
  const Connection& usual = connections[connections.size() / 2];
  const auto is_alike = [](double a, double b) { return a <= kAlikeFactor * b && b <= kAlikeFactor * a; };
  const bool ran_together = std::ranges::all_of(
      connections, [&](const Connection& each) { return each.began < slow.ended && slow.began < each.ended; });
  if (!ran_together || usual.per_second < kSlowPeerFactor * slow.per_second ||
      !is_alike(connections[1].per_second, connections.back().per_second) ||
      !is_alike(slow.mean_bytes, usual.mean_bytes))
    return std::nullopt;

  const Qp& qp = *slow.qp;
  const std::string act = fmt::format("is {:.0f} times slower than the other clients of {}",
                                      usual.per_second / slow.per_second, process_text(server));
  return Finding{
      .rule = Rule::SlowPeer,
      .reason = fmt::format("the client at {} {}", path_text(qp.path.value_or(model::Path{})), act),
      .cause = fmt::format("{} carried {:.1f} requests a second, and most of the other {} connections {:.0f}",
                           qp_text(qp), slow.per_second, connections.size() - 1, usual.per_second),
      .evidence = {"they ran at the same time, with messages of about the same size"},
      .likely = true,
      .process = &server,
      .qp = &qp,
      .subject = &qp,
      .culprits = qp.peer != nullptr ? Processes{qp.peer->process} : Processes{},
      .act = act,
      .noticed = slow.began,
      .repeated = slow.ended};
}

}  // namespace

void find_slow_peers(const Context& /*context*/, const Process& process, Findings& findings) {
  // A rank uses its connections as unevenly as its algorithm says.
  if (process.rank()) return;
  std::map<uint64_t, std::vector<Connection>> by_site;
  for (const auto& qp : process.qps) {
    if (const auto connection = measure(*qp)) by_site[qp->life.made.site].push_back(*connection);
  }
  for (auto& [site, connections] : by_site) {
    if (Verdict verdict = slow_peer_among(process, std::move(connections))) findings.push_back(std::move(*verdict));
  }
}

}  // namespace rdmatrace::rules
