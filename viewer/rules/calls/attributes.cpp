// Attributes that are above the device's limits, or outside their field.
#include <sys/socket.h>

#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

constexpr uint64_t kLetTheDeviceChoose = 0xff;

struct Demand {
  std::string_view name;
  Value value;
  std::string_view limit;
};

std::vector<Demand> demands_of(const FailedCall& failed) {
  const Call& call = failed.call;
  const auto direct = [&](std::string_view name, std::string_view limit) {
    return Demand{name, failed.parameter(name), limit};
  };
  const auto within = [&](std::string_view outer, std::string_view name, std::string_view limit) {
    return Demand{name, failed.parameter(outer)[name], limit};
  };
  if (failed.parameter("cap") && !call.is(CallId::ibv_modify_qp)) {
    std::vector<Demand> demands = {within("cap", "max_send_wr", "max_qp_wr"), within("cap", "max_send_sge", "max_sge")};
    if (failed.parameter("srq").handle() != 0) return demands;
    demands.insert(demands.end(),
                   {within("cap", "max_recv_wr", "max_qp_wr"), within("cap", "max_recv_sge", "max_sge")});
    return demands;
  }
  if (failed.makes(ObjectKind::Srq))
    return {within("attr", "max_wr", "max_srq_wr"), within("attr", "max_sge", "max_srq_sge")};
  if (call.is(CallId::ibv_modify_srq)) return {direct("max_wr", "max_srq_wr")};
  if (failed.makes(ObjectKind::Cq) || call.is(CallId::ibv_resize_cq)) return {direct("cqe", "max_cqe")};
  if (failed.makes(ObjectKind::Mr)) return {direct("length", "max_mr_size")};
  if (call.is(CallId::ibv_modify_qp))
    return {direct("max_rd_atomic", "max_qp_init_rd_atom"), direct("max_dest_rd_atomic", "max_qp_rd_atom")};
  std::vector<Demand> depths = {direct("initiator_depth", "max_qp_init_rd_atom"),
                                direct("responder_resources", "max_qp_rd_atom")};
  std::erase_if(depths, [](const Demand& demand) { return demand.value.number() == kLetTheDeviceChoose; });
  return depths;
}

std::string setting_for(const FailedCall& failed, std::string_view demand) {
  constexpr std::pair<std::string_view, Setting> kSettings[] = {{"cqe", Setting::CqSize},
                                                                {"max_send_wr", Setting::SendQueue},
                                                                {"max_recv_wr", Setting::ReceiveQueue},
                                                                {"max_wr", Setting::ReceiveQueue},
                                                                {"max_inline_data", Setting::Inline}};
  for (const auto& [name, setting] : kSettings) {
    if (name == demand) return setting_text(failed.process, failed.failure.call.at.site, setting);
  }
  return "";
}

Verdict outside(std::string_view name, const Value& value, int64_t least, int64_t most, std::string_view reason) {
  if (!value || (value.integer() >= least && value.integer() <= most)) return std::nullopt;
  return Finding{.rule = Rule::AttributeRange,
                 .reason = fmt::format("{} {} is out of range", name, value.integer()),
                 .cause = fmt::format("{} must be from {} to {}: {}", name, least, most, reason),
                 .fix = fmt::format("give {} a value from {} to {}", name, least, most),
                 .values = {{name, value.integer()}}};
}

Verdict first_of(std::initializer_list<Verdict> verdicts) {
  for (const Verdict& verdict : verdicts) {
    if (verdict) return verdict;
  }
  return std::nullopt;
}

Value address_of(const FailedCall& failed) {
  return failed.call.is(CallId::ibv_create_ah) ? failed.call.args["attr"] : failed.parameter("ah_attr");
}

const model::PortState* port_of(const FailedCall& failed) {
  const Value given = failed.parameter("port_num");
  const uint64_t number = given ? given.number() : failed.failure.qp != nullptr ? failed.failure.qp->port : 0;
  const model::Port* port = failed.process.port(failed.context(), number);
  return port != nullptr ? &port->near(failed.call.at.time) : nullptr;
}

Verdict missing_cq(const FailedCall& failed) {
  const int64_t type = failed.parameter("qp_type").integer();
  if (!failed.makes(ObjectKind::Qp) || type < IBV_QPT_RC || type > IBV_QPT_UD || failed.parameter("rwq_ind_tbl"))
    return std::nullopt;
  for (const std::string_view name : {"send_cq", "recv_cq"}) {
    if (failed.parameter(name).handle() != 0) continue;
    return Finding{
        .rule = Rule::AttributeRange,
        .reason = fmt::format("{} is NULL", name),
        .cause = fmt::format("a QP of type {} needs a CQ for each of its queues", type_text(static_cast<int>(type))),
        .fix = fmt::format("set {}, and check the result of the call that makes it", name),
        .blames = &failed.process};
  }
  return std::nullopt;
}

/// The connection manager's own header takes part of the message. iWARP has room for any length, and AF_IB no header.
Verdict too_much_private_data(const FailedCall& failed) {
  const model::Device* device = failed.device();
  const std::optional<model::CmId>& id = failed.failure.id;
  const bool connects = failed.call.is(CallId::rdma_connect);
  if ((!connects && !failed.call.is(CallId::rdma_accept)) || !id || device == nullptr ||
      device->transport != IBV_TRANSPORT_IB || id->source.empty() || id->source.front() == AF_IB)
    return std::nullopt;
  const Qp* qp = failed.process.qp(id->qp);
  if (qp == nullptr) return std::nullopt;
  const int64_t most = qp->is_datagram() ? (connects ? 180 : 136) : (connects ? 56 : 196);
  return outside("private_data_len", failed.parameter("private_data_len"), 0, most,
                 fmt::format("that is the room in the message that {} sends for a QP of type {}", failed.call.name(),
                             type_text(qp->type)));
}

}  // namespace

Verdict limit_exceeded(const Context& /*context*/, const FailedCall& failed) {
  const model::Device* device = failed.device();
  if (device == nullptr || !device->limits || !failed.is_any({0, EINVAL, ENOMEM, E2BIG, EAGAIN, EBUSY, ENOSPC}))
    return std::nullopt;
  Verdict verdict;
  for (const Demand& demand : demands_of(failed)) {
    const Value limit = device->limits[demand.limit];
    const bool is_negative = demand.value.integer() < 0 && demand.name == "cqe";
    if (!demand.value || !limit || is_negative || demand.value.number() <= limit.number() ||
        (limit.number() == 0 && demand.name == "length"))
      continue;
    const std::string excess =
        fmt::format("{} {} is above the device's {}", demand.name, demand.value.number(), limit.number());
    if (verdict) {
      verdict->evidence.push_back("also, " + excess);
      continue;
    }
    verdict = {.rule = Rule::LimitExceeded,
               .reason = excess,
               .cause = fmt::format("{} is {}, and {} of {} is {}", demand.name, demand.value.number(), demand.limit,
                                    base::printable(device->name), limit.number()),
               .fix = fmt::format("ask for at most {}{}; ibv_query_device gives the limit as {}", limit.number(),
                                  setting_for(failed, demand.name), demand.limit),
               .values = {{demand.name, demand.value.number()}, {demand.limit, limit.number()}}};
  }
  return verdict;
}

Verdict attribute_range(const Context& /*context*/, const FailedCall& failed) {
  if (!failed.is_any({0, EINVAL, ENOENT, ENODEV})) return std::nullopt;
  const model::Device* device = failed.device();
  const int64_t ports = device != nullptr ? device->limits["phys_port_cnt"].integer() : 0;
  const std::string has_ports =
      device != nullptr ? fmt::format("{} has {}", base::printable(device->name), count_text(ports, "port")) : "";
  const model::PortState* port = port_of(failed);
  const bool has_vectors = device != nullptr && device->comp_vectors > 0U && device->comp_vectors < 1U << 30;
  return first_of({
      ports > 0 ? outside("port_num", failed.parameter("port_num"), 1, ports, has_ports) : std::nullopt,
      ports > 0 ? outside("ah_attr.port_num", address_of(failed)["port_num"], 1, ports, has_ports) : std::nullopt,
      outside("path_mtu", failed.parameter("path_mtu"), IBV_MTU_256, IBV_MTU_4096,
              "it is an enum ibv_mtu, not a number of bytes"),
      outside("timeout", failed.parameter("timeout"), 0, 31,
              "it is a 5-bit exponent, and stands for 4.096 us times 2 to that power"),
      outside("cqe", failed.parameter("cqe"), 1, INT32_MAX, "a CQ needs room for a completion"),
      has_vectors ? outside("comp_vector", failed.parameter("comp_vector"), 0,
                            static_cast<int64_t>(device->comp_vectors.value_or(1)) - 1,
                            "the context's num_comp_vectors says how many there are")
                  : std::nullopt,
      port != nullptr && port->pkey_table_length != 0
          ? outside("pkey_index", failed.parameter("pkey_index"), 0, port->pkey_table_length - int64_t{1},
                    "that is the size of the port's table of partitions")
          : std::nullopt,
      missing_cq(failed),
      too_much_private_data(failed),
  });
}

Verdict doubtful_attribute(const Context& /*context*/, const FailedCall& failed) {
  if (!failed.is_any({0, EINVAL})) return std::nullopt;
  constexpr int64_t k24Bits = 0xffffff;
  constexpr int64_t kUsualInline = 256;
  const model::PortState* port = port_of(failed);
  // Some devices cut these to their width, and others refuse them.
  Verdict verdict = first_of({
      outside("retry_cnt", failed.parameter("retry_cnt"), 0, 7, "it has 3 bits"),
      outside("rnr_retry", failed.parameter("rnr_retry"), 0, 7, "it has 3 bits, and 7 means for ever"),
      outside("min_rnr_timer", failed.parameter("min_rnr_timer"), 0, 31, "it is a 5-bit code"),
      outside("sl", address_of(failed)["sl"], 0, 15, "it has 4 bits"),
      outside("flow_label", address_of(failed)["grh"]["flow_label"], 0, 0xfffff, "it has 20 bits"),
      outside("dest_qp_num", failed.parameter("dest_qp_num"), 0, k24Bits, "it has 24 bits"),
      port != nullptr && mtu_bytes(port->active_mtu) != 0
          ? outside("path_mtu", failed.parameter("path_mtu"), IBV_MTU_256, port->active_mtu,
                    fmt::format("the port's active MTU is {} bytes", mtu_bytes(port->active_mtu)))
          : std::nullopt,
  });
  if (const int64_t size = failed.parameter("cap")["max_inline_data"].integer(); !verdict && size > kUsualInline) {
    verdict = {.rule = Rule::LimitExceeded,
               .reason = fmt::format("max_inline_data {} is more than the device takes", size),
               .cause = fmt::format("every other size is within the device's limits; for max_inline_data it publishes "
                                    "none, and most devices allow less than {}",
                                    size),
               .fix = "ask for less, halving it until the call succeeds" + setting_for(failed, "max_inline_data")};
  }
  if (verdict) verdict->likely = true;
  return verdict;
}

}  // namespace rdmatrace::rules
