// The address that a failed ibv_modify_qp or ibv_create_ah was given.
#pragma once

#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/requests/gids.hpp"

namespace rdmatrace::rules {

struct Addressed {
  model::Path path;
  const model::PortState* port;
  std::string port_name;
  std::optional<GidUse> source;  // On a RoCE port, if sgid_index names an entry.
};

/// Nothing for any other call, or if the port was not recorded.
std::optional<Addressed> addressed_by(const FailedCall& failed);

/// The finding for an index that names no GID, if it does not. `site` is the call that was given it.
Verdict empty_gid_entry(const Process& process, uint64_t site, std::string_view name, uint64_t index,
                        const model::PortState& port, const std::string& port_name);

}  // namespace rdmatrace::rules
