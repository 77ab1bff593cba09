#include "viewer/rules/engine/contrast.hpp"

#include "tracer/api/constants.hpp"

namespace rdmatrace::rules {

Features features_of(const Value& args) {
  Features features;
  model::each_input(args, [&](const Value& field, const Value& holder) {
    const read::Kind kind = field.member()->kind;
    if ((kind == read::Kind::Address && field.number() != 0) || kind == read::Kind::Key) return;
    const std::string prefix = holder.member() != nullptr ? holder.member()->name + "." : "";
    features.try_emplace(prefix + field.member()->name, describe::value_text(field));
  });
  return features;
}

Features features_of(const Qp& qp) {
  Features features = {{"qp_type", type_text(qp.type)},
                       {"the state", state_text(qp.state)},
                       {"context", object_name(qp.context)},
                       {"pd", object_name(qp.pd)},
                       {"srq", object_name(qp.srq)},
                       {"port_num", std::to_string(qp.port)},
                       {"sq_sig_all", qp.signals_all ? "1" : "0"}};
  using Setting = std::pair<const char*, std::optional<uint32_t>>;
  for (const auto& [name, value] : {Setting{"path_mtu", qp.path_mtu},
                                    {"timeout", qp.timeout},
                                    {"retry_cnt", qp.retry_cnt},
                                    {"rnr_retry", qp.rnr_retry},
                                    {"max_rd_atomic", qp.max_rd_atomic},
                                    {"max_dest_rd_atomic", qp.max_dest_rd_atomic}}) {
    if (value) features[name] = std::to_string(*value);
  }
  if (qp.access) features["qp_access_flags"] = describe::flags_text(api::kAccess, *qp.access);
  if (qp.path) features["the destination"] = path_text(*qp.path);
  if (qp.path && qp.path->is_global) features["sgid_index"] = std::to_string(qp.path->sgid_index);
  return features;
}

std::vector<std::string> differences(const Features& failed, std::span<const Features> worked,
                                     std::string_view others) {
  constexpr size_t kMostDifferences = 3;
  const auto value_in = [](const Features& features, const std::string& name) {
    const auto found = features.find(name);
    return found != features.end() ? found->second : "not set";
  };
  std::vector<std::string> lines;
  if (worked.empty()) return lines;
  for (const auto& [name, usual] : worked.front()) {
    const auto agrees = [&, &name = name, &usual = usual](const Features& each) {
      return value_in(each, name) == usual;
    };
    if (lines.size() < kMostDifferences && !agrees(failed) && std::ranges::all_of(worked, agrees))
      lines.push_back(fmt::format("{} is {} here, and was {} in {}", name, value_in(failed, name), usual, others));
  }
  return lines;
}

}  // namespace rdmatrace::rules
