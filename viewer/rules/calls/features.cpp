// Objects that the device will not make with the features that were asked for.
#include <bit>

#include "tracer/api/constants.hpp"
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

struct Feature {
  std::string name;
  std::string_view field;
};

/// What the call asked for beyond what every device has.
std::vector<Feature> optional_features(const FailedCall& failed) {
  std::vector<Feature> features;
  const auto add_flags = [&](std::string_view field, const api::Constants& names, uint64_t usual) {
    for (uint64_t rest = failed.parameter(field).number() & ~usual; rest != 0; rest &= rest - 1)
      features.push_back({describe::flags_text(names, uint64_t{1} << std::countr_zero(rest)), field});
  };
  if (failed.makes(ObjectKind::Qp)) {
    const int64_t type = failed.parameter("qp_type").integer();
    if (type != IBV_QPT_RC) features.push_back({describe::constant_name(api::kQpType, type), "qp_type"});
    uint64_t usual = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (type != IBV_QPT_UD) usual |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (type == IBV_QPT_RC) usual |= IBV_QP_EX_WITH_RDMA_READ;
    add_flags("send_ops_flags", api::kSendOps, usual);
    add_flags("create_flags", api::kQpCreateFlags, 0);
    if (type == IBV_QPT_UD && features.size() > 1) features.erase(features.begin());
  } else if (failed.makes(ObjectKind::Cq)) {
    add_flags("wc_flags", api::kCqWcFlags, IBV_WC_STANDARD_FLAGS);
    add_flags("flags", api::kCqFlags, 0);
  } else if (const Value type = failed.parameter("srq_type"); type.number() != IBV_SRQT_BASIC) {
    features.push_back({describe::constant_name(api::kSrqType, type.integer()), "srq_type"});
  }
  return features;
}

}  // namespace

Verdict unsupported_feature(const Context& /*context*/, const FailedCall& failed) {
  if (!failed.call.type->has(format::kCreates) || failed.call.type->call_class == format::CallClass::Cm ||
      !failed.is_any({EOPNOTSUPP, ENOSYS, EPROTONOSUPPORT}))
    return std::nullopt;
  const std::string device = failed.device() != nullptr ? base::printable(failed.device()->name) : "the device";
  const uint64_t site = failed.failure.call.at.site;
  const std::vector<Feature> features = optional_features(failed);
  if (features.empty()) {
    const bool is_dmabuf = failed.call.name().find("dmabuf") != std::string::npos;
    return Finding{
        .rule = Rule::Unsupported,
        .reason = fmt::format("{} does not support {}", device, failed.call.name()),
        .cause = fmt::format("{} means that its provider, its driver or the kernel lacks the call in this form",
                             error_text(failed.error)),
        .evidence = {call_text(failed.call)},
        .fix = "do without it, or use a device and a driver that have it" +
               setting_text(failed.process, site, is_dmabuf ? Setting::DmaBuf : Setting::Device)};
  }
  std::vector<std::string> names;
  names.reserve(features.size());
  for (const Feature& feature : features) names.push_back(fmt::format("{} in {}", feature.name, feature.field));
  const std::string all = (names.size() > 1 ? "one of " : "") + list_text(names);
  return Finding{.rule = Rule::Unsupported,
                 .reason = fmt::format("{} does not support {}", device, all),
                 .cause = fmt::format("{} means a missing feature, and all else that was asked for is basic",
                                      error_text(failed.error)),
                 .evidence = {call_text(failed.call)},
                 .fix = fmt::format("leave {} out where the device lacks it, or use another device{}",
                                    names.size() > 1 ? "each" : features.front().name,
                                    setting_text(failed.process, site, Setting::Device)),
                 .likely = true};
}

}  // namespace rdmatrace::rules
