// The address of a QP's path or of an AH: its GRH and its GIDs.
#include "viewer/rules/calls/addresses.hpp"

#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

using model::GidEntry;
using model::PortState;

GidUse destination_of(const Addressed& to) { return {{0, to.path.dgid, std::nullopt, ""}}; }

/// The entry that has `gid` on any traced port of the host of `process`.
std::optional<GidUse> on_this_host(const Context& context, const Process& process, const read::Gid& gid) {
  for (const Process& other : context.job.processes()) {
    if (!model::share_a_clock(process, other)) continue;
    for (const auto& [id, device] : other.devices) {
      for (const auto& [number, port] : device.ports) {
        for (const GidEntry& entry : port.states.front().gids) {
          if (entry.gid == gid) return GidUse{entry, &other, &port.states.front(), port_text(other, id, number)};
        }
      }
    }
  }
  return std::nullopt;
}

/// Linux does not answer an ARP request whose sender is one of its own addresses.
void add_own_address(const Context& context, const FailedCall& failed, const Addressed& to, Finding& finding) {
  const std::optional<GidUse> own = on_this_host(context, failed.process, to.path.dgid);
  if (!own || !to.source || own->entry.netdev.empty() || own->entry.netdev == to.source->entry.netdev) return;
  finding.cause = fmt::format(
      "that address is this host's own, on {}, and Linux does not answer an ARP request that "
      "comes from one of its own addresses",
      own->port_name);
  finding.fix = fmt::format(
      "run `sysctl -w net.ipv4.conf.{}.accept_local=1 net.ipv4.conf.{}.accept_local=1`, or use "
      "one device for both ends{}",
      base::printable(to.source->entry.netdev), base::printable(own->entry.netdev),
      setting_text(failed.process, failed.failure.call.at.site, Setting::Device));
  finding.likely = true;
}

}  // namespace

std::optional<Addressed> addressed_by(const FailedCall& failed) {
  const Value attr = failed.call.is(CallId::ibv_create_ah)   ? failed.call.args["attr"]
                     : failed.call.is(CallId::ibv_modify_qp) ? failed.parameter("ah_attr")
                                                             : Value();
  if (attr.type() == nullptr) return std::nullopt;
  const model::Path path = model::Path::from(attr);
  const model::Port* port = failed.process.port(failed.context(), path.port);
  if (port == nullptr) return std::nullopt;
  const Time time = failed.call.at.time;
  return Addressed{path, &port->near(time), port_text(failed.process, failed.context(), path.port),
                   gid_use(failed.process, failed.context(), path.port, path.sgid_index, time)};
}

Verdict empty_gid_entry(const Process& process, uint64_t site, std::string_view name, uint64_t index,
                        const PortState& port, const std::string& port_name) {
  const bool is_beyond = index >= port.gid_table_length && port.gid_table_length != 0;
  if (!is_beyond && (!port.has_all_gids || port.gid_at(index) != nullptr)) return std::nullopt;
  return Finding{.rule = Rule::GidInvalid,
                 .reason = fmt::format("there is no GID at {} {}", name, index),
                 .cause = is_beyond
                              ? fmt::format("the GID table of {} has only {} entries", port_name, port.gid_table_length)
                              : fmt::format("entry {} in the GID table of {} is empty", index, port_name),
                 .evidence = {usable_gids(port)},
                 .fix = fmt::format("choose an index that is in use{}; indexes change when addresses do",
                                    better_index_text(process, site, best_gid(port))),
                 .values = {{name, index}}};
}

Verdict grh_required(const Context& /*context*/, const FailedCall& failed) {
  const std::optional<Addressed> to = addressed_by(failed);
  if (!to || to->path.is_global || to->port->link_layer != IBV_LINK_LAYER_ETHERNET || !failed.is_any({0, EINVAL}))
    return std::nullopt;
  return Finding{
      .rule = Rule::GrhRequired,
      .reason = "is_global is 0 on an Ethernet port",
      .cause = fmt::format("{} is RoCE, which has no LIDs: every address needs a GRH", to->port_name),
      .evidence = {usable_gids(*to->port)},
      .fix = fmt::format("set is_global to 1, grh.dgid to the peer's GID and grh.sgid_index to a usable "
                         "index{}; many programs have an option for the GID index",
                         better_index_text(failed.process, failed.failure.call.at.site, best_gid(*to->port)))};
}

Verdict gid_invalid(const Context& /*context*/, const FailedCall& failed) {
  const uint64_t site = failed.failure.call.at.site;
  if (failed.call.is(CallId::ibv_query_gid) || failed.call.is(CallId::_ibv_query_gid_ex)) {
    const uint64_t number = failed.parameter("port_num").number();
    const model::Port* port = failed.process.port(failed.context(), number);
    const std::string_view name = failed.call.args["index"] ? "index" : "gid_index";
    if (port == nullptr) return std::nullopt;
    return empty_gid_entry(failed.process, site, name, failed.call.args[name].number(), port->near(failed.call.at.time),
                           port_text(failed.process, failed.context(), number));
  }
  const std::optional<Addressed> to = addressed_by(failed);
  if (!to || !to->path.is_global) return std::nullopt;
  if (Verdict empty =
          empty_gid_entry(failed.process, site, "sgid_index", to->path.sgid_index, *to->port, to->port_name))
    return empty;
  if (to->port->link_layer != IBV_LINK_LAYER_ETHERNET) return std::nullopt;
  if (to->path.dgid == read::Gid{}) {
    return Finding{
        .rule = Rule::GidInvalid,
        .reason = "grh.dgid is all zeros",
        .cause = "the peer's GID was never filled in, or the peer read it from an empty entry of its GID table",
        .evidence = {usable_gids(*to->port)},
        .fix = "have the peer send a GID that is in use, and copy it to grh.dgid" +
               setting_text(failed.process, site, Setting::GidIndex),
        .values = {{"dgid", describe::gid_text(to->path.dgid)}},
        .culprits = Processes{}};
  }
  return to->source ? gids_clash(*to->source, destination_of(*to), site) : std::nullopt;
}

Verdict address_unreachable(const Context& context, const FailedCall& failed) {
  const std::optional<Addressed> to = addressed_by(failed);
  if (!to || !to->path.is_global ||
      !failed.is_any({ETIMEDOUT, ENETUNREACH, EHOSTUNREACH, ENXIO, ENODEV, EADDRNOTAVAIL}))
    return std::nullopt;
  const uint64_t site = failed.failure.call.at.site;
  const bool is_active = to->port->state == IBV_PORT_ACTIVE;
  if (Verdict verdict = to->source && is_active ? gids_are_apart(*to->source, destination_of(*to), site) : std::nullopt)
    return verdict;
  Finding finding{
      .rule = Rule::AddressUnreachable,
      .reason = fmt::format("{} cannot be reached from {}", describe::gid_text(to->path.dgid), to->port_name),
      .cause = failed.error == ETIMEDOUT ? "the kernel asked for its MAC address, and nobody answered"
                                         : "the kernel has no route to it through that port's interface",
      .fix = "ping that address from this interface, and check that both ends chose GIDs on one network" +
             setting_text(failed.process, site, Setting::Device)};
  if (failed.error == ENODEV) {
    // The kernel checks the source GID's interface before it looks for a route.
    finding.cause =
        "the interface of the source GID is down or gone, or else the address is one of this host's that no "
        "working interface has";
    finding.fix = "check with `ip link` that the interface is up; then " + finding.fix;
  }
  if (to->source) finding.evidence.push_back("the source is GID " + entry_text(to->source->entry));
  if (!is_active) finding.evidence.emplace_back("the port is not active");
  finding.evidence.push_back(usable_gids(*to->port));
  if (is_active && failed.error == ETIMEDOUT) add_own_address(context, failed, *to, finding);
  return finding;
}

Verdict no_route_header(const Context& /*context*/, const FailedCall& failed) {
  if (!failed.call.is(CallId::ibv_init_ah_from_wc) || failed.error != EPROTONOSUPPORT) return std::nullopt;
  return Finding{
      .rule = Rule::GrhRequired,
      .reason = "grh does not point to a route header",
      .cause = "EPROTONOSUPPORT means that those 40 bytes hold neither an IPv4 nor an IPv6 header",
      .fix =
          "give the start of the buffer that this completion's datagram was received into, before it is posted again"};
}

}  // namespace rdmatrace::rules
