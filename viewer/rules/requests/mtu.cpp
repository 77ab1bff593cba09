// Packets that are larger than a port carries.
#include <algorithm>

#include "viewer/rules/engine/middleware.hpp"
#include "viewer/rules/requests/failed_request.hpp"
#include "viewer/rules/requests/gids.hpp"

namespace rdmatrace::rules {
namespace {

/// What the transport adds to the first packet of a write, beyond the UDP header, which is as long as ping's.
constexpr uint64_t kRoceHeaderBytes = 32;

/// Keeps the longest request that each QP has delivered.
class DeliveredSizes : public Check {
 public:
  void completed(const Qp& qp, const Work& work, const read::Event& /*poll*/, const read::Completion& wc) override {
    if (work.is_receive || wc.status != IBV_WC_SUCCESS) return;
    if (const QpKey key = {qp.process->index, qp.id}; latest_ == nullptr || latest_->first != key)
      latest_ = &*longest_.try_emplace(key).first;
    // A success also vouches for the unsignalled requests before it.
    for (const Work& each : qp.sends.pending.items()) {
      latest_->second = std::max(latest_->second, each.request.length);
      if (&each == &work) break;
    }
  }

  void closed(const Qp& qp) override {
    if (!qp.failure && qp.life.ended) longest_.erase({qp.process->index, qp.id});
    latest_ = nullptr;
  }

  [[nodiscard]] uint64_t longest(const Qp& qp) const {
    const auto found = longest_.find({qp.process->index, qp.id});
    return found != longest_.end() ? found->second : 0;
  }

 private:
  using QpKey = std::pair<size_t, ObjectId>;
  std::map<QpKey, uint64_t> longest_;
  std::pair<const QpKey, uint64_t>* latest_ = nullptr;
};

/// The length of the request that failed, or for a flush of the longest that was outstanding.
uint64_t length_of(const FailedRequest& failed) {
  uint64_t length = failed.work != nullptr && !failed.work->is_receive ? failed.work->request.length : 0;
  if (!failed.is_any({IBV_WC_WR_FLUSH_ERR}) || !failed.qp.failure) return length;
  for (const Work& work : failed.qp.failure->sends) length = std::max(length, work.request.length);
  return length;
}

}  // namespace

std::unique_ptr<Check> delivered_sizes() { return std::make_unique<DeliveredSizes>(); }

Verdict mtu_above_port(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const uint64_t path_mtu = mtu_bytes(qp.path_mtu.value_or(0));
  const uint64_t length = length_of(failed);
  for (const Qp* end : {&qp, qp.peer}) {
    const model::Port* port = end != nullptr ? end->process->port(end->context, end->port) : nullptr;
    if (port == nullptr) continue;
    const uint64_t active = mtu_bytes(port->near(end == &qp ? failed.noticed : failed.noticed_at_peer()).active_mtu);
    if (active == 0 || std::min(path_mtu, length) <= active || context.check<DeliveredSizes>().longest(qp) > active)
      continue;
    const std::string name = port_text(*end->process, end->context, end->port);
    return Finding{
        .rule = Rule::PathMtu,
        .reason = fmt::format("path_mtu is {} bytes, above the active MTU of {} on {}", path_mtu, active, name),
        .cause = fmt::format("a request of {} is sent in packets of {}, which that port does not carry",
                             bytes_text(length), std::min(path_mtu, length)),
        .fix = fmt::format("set path_mtu to {} at both ends{}, or raise the MTU of that port's interface", active,
                           setting_text(*qp.process, qp.connected.value_or(Moment{}).site, Setting::Mtu, active)),
        .values = {{"path_mtu", path_mtu}, {"active_mtu", active}},
        .likely = !failed.is_any({IBV_WC_RETRY_EXC_ERR}),
        .culprits = Processes{end->process}};
  }
  return std::nullopt;
}

Verdict first_large_packets_lost(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const Qp* peer = qp.peer;
  const uint64_t path_mtu = mtu_bytes(qp.path_mtu.value_or(0));
  // InfiniBand's subnet manager knows the MTU of every hop, and Ethernet's hosts do not.
  if (!failed.status || peer == nullptr || !peer->process->sees_calls_from(peer->life.made.time) || !gid_use(qp) ||
      qp.process->traffic_whole_from != 0 || length_of(failed) < path_mtu)
    return std::nullopt;
  uint64_t delivered = 0;
  for (const auto& other : qp.process->qps) {
    if (other->context != qp.context || other->path != qp.path) continue;
    // What it carried is not known once it has been destroyed, or if the program drives it itself.
    if (other->is_hidden || (other->life.ended && !other->failure && other->has_worked())) return std::nullopt;
    delivered = std::max(delivered, context.check<DeliveredSizes>().longest(*other));
  }
  if (delivered == 0 || delivered > path_mtu / 2) return std::nullopt;
  return Finding{
      .rule = Rule::PathMtu,
      .reason = fmt::format("the network may not carry packets of {} bytes", path_mtu),
      .cause = fmt::format("requests of up to {} had arrived, and the first of {} did not; path_mtu is {}",
                           bytes_text(delivered), bytes_text(length_of(failed)), path_mtu),
      .evidence = {fmt::format("both ports carry that size, and the peer is {}", qp_text(*peer, qp))},
      .fix = fmt::format("try the path with `ping -M do -s {}`; raise the MTU of each switch and router on it, or "
                         "lower path_mtu at both ends{}",
                         path_mtu + kRoceHeaderBytes,
                         setting_text(*qp.process, qp.connected.value_or(Moment{}).site, Setting::Mtu, path_mtu / 2)),
      .values = {{"path_mtu", path_mtu}, {"longest_delivered", delivered}},
      .likely = true};
}

}  // namespace rdmatrace::rules
