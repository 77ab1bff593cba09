// The address of a QP's path or of an AH: its GRH and its GIDs.
#include <algorithm>

#include "viewer/rules/calls/failed_call.hpp"

namespace rdmatrace::rules {
namespace {

using model::GidEntry;
using model::PortState;

constexpr size_t kGidsShown = 8;

struct Addressed {
  model::Path path;
  const PortState* port;
  std::string port_name;
};

std::optional<Addressed> addressed_by(const FailedCall& failed) {
  const Value attr = failed.call.is(CallId::ibv_create_ah)   ? failed.call.args["attr"]
                     : failed.call.is(CallId::ibv_modify_qp) ? failed.parameter("ah_attr")
                                                             : Value();
  if (attr.type() == nullptr) return std::nullopt;
  const model::Path path = model::Path::from(attr);
  const model::Port* port = failed.process.port(failed.context(), path.port);
  if (port == nullptr) return std::nullopt;
  return Addressed{path, &port->near(failed.call.at.time), port_text(failed.process, failed.context(), path.port)};
}

bool is_ipv4(const read::Gid& gid) {
  return std::all_of(gid.begin(), gid.begin() + 10, [](uint8_t byte) { return byte == 0; }) && gid[10] == 0xff &&
         gid[11] == 0xff;
}

std::string usable_gids(const PortState& port) {
  std::vector<std::string> items;
  for (const GidEntry& entry : std::span(port.gids).first(std::min(port.gids.size(), kGidsShown))) {
    const char* type = entry.type == IBV_GID_TYPE_ROCE_V2   ? " (RoCE v2)"
                       : entry.type == IBV_GID_TYPE_ROCE_V1 ? " (RoCE v1)"
                                                            : "";
    items.push_back(fmt::format("index {} is {}{}", entry.index, describe::gid_text(entry.gid), type));
  }
  if (port.gids.size() > kGidsShown) items.push_back(fmt::format("{} more", port.gids.size() - kGidsShown));
  return items.empty() ? "the port has no GID at all: its interface has no address, or is down"
                       : "usable GIDs: " + list_text(items);
}

/// The entry that routed networks need: RoCE v2, and IPv4 if there is one.
std::string best_index(const PortState& port) {
  const auto rank = [](const GidEntry& entry) {
    return std::pair(entry.type != IBV_GID_TYPE_ROCE_V1, is_ipv4(entry.gid));
  };
  const auto best = std::max_element(port.gids.begin(), port.gids.end(),
                                     [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  return best != port.gids.end() ? fmt::format(", such as {}", best->index) : "";
}

Verdict empty_entry(std::string_view name, uint64_t index, const PortState& port, const std::string& port_name) {
  const bool is_beyond = index >= port.gid_table_length && port.gid_table_length != 0;
  if (!is_beyond && (!port.has_all_gids || port.gid_at(index) != nullptr)) return std::nullopt;
  return Finding{
      .rule = Rule::GidInvalid,
      .reason = fmt::format("there is no GID at {} {}", name, index),
      .cause = is_beyond ? fmt::format("the GID table of {} has only {} entries", port_name, port.gid_table_length)
                         : fmt::format("entry {} in the GID table of {} is empty", index, port_name),
      .evidence = {usable_gids(port)},
      .fix = fmt::format("choose an index that is in use{}; indexes change when addresses do", best_index(port)),
      .values = {{name, index}}};
}

}  // namespace

Verdict grh_required(const Context& /*context*/, const FailedCall& failed) {
  const std::optional<Addressed> to = addressed_by(failed);
  if (!to || to->path.is_global || to->port->link_layer != IBV_LINK_LAYER_ETHERNET || !failed.is_any({0, EINVAL}))
    return std::nullopt;
  return Finding{.rule = Rule::GrhRequired,
                 .reason = "is_global is 0 on an Ethernet port",
                 .cause = fmt::format("{} is RoCE, which has no LIDs: every address needs a GRH", to->port_name),
                 .evidence = {usable_gids(*to->port)},
                 .fix = fmt::format("set is_global to 1, grh.dgid to the peer's GID and grh.sgid_index to a usable "
                                    "index{}; many programs have an option for the GID index",
                                    best_index(*to->port))};
}

Verdict gid_invalid(const Context& /*context*/, const FailedCall& failed) {
  if (failed.call.is(CallId::ibv_query_gid) || failed.call.is(CallId::_ibv_query_gid_ex)) {
    const uint64_t number = failed.parameter("port_num").number();
    const model::Port* port = failed.process.port(failed.context(), number);
    const std::string_view name = failed.call.args["index"] ? "index" : "gid_index";
    if (port == nullptr) return std::nullopt;
    return empty_entry(name, failed.call.args[name].number(), port->near(failed.call.at.time),
                       port_text(failed.process, failed.context(), number));
  }
  const std::optional<Addressed> to = addressed_by(failed);
  if (!to || !to->path.is_global) return std::nullopt;
  if (Verdict empty = empty_entry("sgid_index", to->path.sgid_index, *to->port, to->port_name)) return empty;
  if (to->port->link_layer != IBV_LINK_LAYER_ETHERNET) return std::nullopt;
  if (to->path.dgid == read::Gid{}) {
    return Finding{
        .rule = Rule::GidInvalid,
        .reason = "grh.dgid is all zeros",
        .cause = "the peer's GID was never filled in, or the peer read it from an empty entry of its GID table",
        .evidence = {usable_gids(*to->port)},
        .fix = "have the peer send a GID that is in use, and copy it to grh.dgid",
        .values = {{"dgid", describe::gid_text(to->path.dgid)}},
        .culprits = Processes{}};
  }
  const GidEntry* source = to->port->gid_at(to->path.sgid_index);
  if (source == nullptr || source->type == IBV_GID_TYPE_ROCE_V1 || is_ipv4(source->gid) == is_ipv4(to->path.dgid))
    return std::nullopt;
  const auto family = [](const read::Gid& gid) { return is_ipv4(gid) ? "IPv4" : "IPv6"; };
  return Finding{
      .rule = Rule::GidInvalid,
      .reason = fmt::format("the source GID is {} and the destination {}", family(source->gid), family(to->path.dgid)),
      .cause = fmt::format("sgid_index {} is {}, and dgid is {}: both must be of one family", source->index,
                           describe::gid_text(source->gid), describe::gid_text(to->path.dgid)),
      .evidence = {usable_gids(*to->port)},
      .fix = "choose GID indexes of the same family at both ends"};
}

Verdict address_unreachable(const Context& /*context*/, const FailedCall& failed) {
  const std::optional<Addressed> to = addressed_by(failed);
  if (!to || !to->path.is_global ||
      !failed.is_any({ETIMEDOUT, ENETUNREACH, EHOSTUNREACH, ENXIO, ENODEV, EADDRNOTAVAIL}))
    return std::nullopt;
  const std::string destination = describe::gid_text(to->path.dgid);
  const GidEntry* source = to->port->gid_at(to->path.sgid_index);
  Finding finding{.rule = Rule::AddressUnreachable,
                  .reason = fmt::format("{} cannot be reached from {}", destination, to->port_name)};
  finding.cause = failed.error == ETIMEDOUT ? "the kernel asked for its MAC address, and nobody answered"
                                            : "the kernel has no route to it through that port's interface";
  if (source != nullptr)
    finding.evidence.push_back(
        fmt::format("the source is sgid_index {}, {}", source->index, describe::gid_text(source->gid)));
  if (to->port->state != IBV_PORT_ACTIVE) finding.evidence.emplace_back("the port is not active");
  finding.evidence.push_back(usable_gids(*to->port));
  finding.fix = "ping that address from this interface, and check that both ends chose GIDs on one network";
  return finding;
}

}  // namespace rdmatrace::rules
