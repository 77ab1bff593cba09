// What the verbs and rdma_cm require of single values. A row holds for its field in every call that has that field.
#include <rdma/rdma_cma.h>

#include <algorithm>

#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

/// A field that a limit in struct ibv_device_attr bounds.
struct DeviceLimit {
  std::string_view field;
  std::string_view limit;
  ObjectKind only_for = ObjectKind::None;  // Where calls for other objects have a field of the same name.
  std::optional<Setting> setting = {};
};

constexpr DeviceLimit kDeviceLimits[] = {
    {"max_send_wr", "max_qp_wr", ObjectKind::Qp, Setting::SendQueue},
    {"max_recv_wr", "max_qp_wr", ObjectKind::Qp, Setting::ReceiveQueue},
    {"max_send_sge", "max_sge", ObjectKind::Qp},
    {"max_recv_sge", "max_sge", ObjectKind::Qp},
    {"max_wr", "max_srq_wr", ObjectKind::Srq, Setting::ReceiveQueue},
    {"max_sge", "max_srq_sge", ObjectKind::Srq},
    {"cqe", "max_cqe", ObjectKind::Cq, Setting::CqSize},
    {"length", "max_mr_size", ObjectKind::Mr},
    {"max_rd_atomic", "max_qp_init_rd_atom"},
    {"max_dest_rd_atomic", "max_qp_rd_atom"},
    {"initiator_depth", "max_qp_init_rd_atom"},
    {"responder_resources", "max_qp_rd_atom"},
};

/// Whether the call makes or changes an object of that kind.
bool is_about(const FailedCall& failed, ObjectKind kind) {
  const read::CallType& type = *failed.call.type;
  return type.makes == kind || type.makes_inside == kind || format::kind_of(failed.call.object) == kind;
}

/// Values that stand for something else than a size, or that the call does not read.
bool is_exempt(const FailedCall& failed, std::string_view field, const Value& value) {
  constexpr uint64_t kLetTheDeviceChoose = 0xff;
  if (field.starts_with("max_recv")) return failed.parameter("srq").handle() != 0;
  if (field == "initiator_depth" || field == "responder_resources") return value.number() == kLetTheDeviceChoose;
  return field == "cqe" && value.integer() < 0;
}

struct Range {
  int64_t least;
  int64_t most;
  std::string reason;
};
using MaybeRange = std::optional<Range>;

const model::PortState* port_of(const FailedCall& failed) {
  const Value given = failed.parameter("port_num");
  const uint64_t number = given ? given.number() : failed.failure.qp != nullptr ? failed.failure.qp->port : 0;
  const model::Port* port = failed.process.port(failed.context(), number);
  return port != nullptr ? &port->near(failed.call.at.time) : nullptr;
}

MaybeRange ports(const FailedCall& failed) {
  const model::Device* device = failed.device();
  const int64_t count = device != nullptr ? device->limits["phys_port_cnt"].integer() : 0;
  if (count <= 0) return std::nullopt;
  return Range{1, count, fmt::format("{} has {}", base::printable(device->name), count_text(count, "port"))};
}

MaybeRange completion_vectors(const FailedCall& failed) {
  const uint64_t count = failed.device() != nullptr ? failed.device()->comp_vectors.value_or(0) : 0;
  if (count == 0 || count >= 1U << 30) return std::nullopt;
  return Range{0, static_cast<int64_t>(count) - 1, "the context's num_comp_vectors says how many there are"};
}

MaybeRange partitions(const FailedCall& failed) {
  const model::PortState* port = port_of(failed);
  if (port == nullptr || port->pkey_table_length == 0) return std::nullopt;
  return Range{0, port->pkey_table_length - int64_t{1}, "that is the size of the port's table of partitions"};
}

MaybeRange active_mtus(const FailedCall& failed) {
  const model::PortState* port = port_of(failed);
  if (port == nullptr || mtu_bytes(port->active_mtu) == 0) return std::nullopt;
  return Range{IBV_MTU_256, port->active_mtu,
               fmt::format("the port's active MTU is {} bytes", mtu_bytes(port->active_mtu))};
}

MaybeRange unpolled_entries(const FailedCall& failed) {
  const std::vector<model::Operand>& operands = failed.failure.operands;
  const bool resizes = failed.call.is(CallId::ibv_resize_cq) || failed.call.is(CallId::ibv_modify_srq);
  if (!resizes || operands.empty()) return std::nullopt;
  auto count = static_cast<int64_t>(operands.front().unpolled);
  // Only the peer's trace tells how many messages have arrived, and only as of its end.
  for (const auto& qp : failed.process.qps) {
    const bool is_known = qp->peer != nullptr && qp->peer->counts.exact && qp->counts.exact &&
                          failed.process.last_progress < failed.call.at.time;
    if (is_known && qp->recv_cq == failed.call.object && qp->peer->counts.messages > qp->counts.receives_done)
      count += static_cast<int64_t>(qp->peer->counts.messages - qp->counts.receives_done);
  }
  return Range{count, INT32_MAX,
               fmt::format("a queue cannot shrink below what it holds, and {} had not been polled",
                           count_text(count, "completion"))};
}

MaybeRange srq_depths(const FailedCall& failed) {
  return is_about(failed, ObjectKind::Srq) ? MaybeRange({1, INT32_MAX, "an SRQ needs room for a receive"})
                                           : std::nullopt;
}

MaybeRange srq_limits(const FailedCall& failed) {
  const model::Srq* srq = find_in(failed.process.srqs, failed.call.object);
  if (srq == nullptr || !srq->max_wr) return std::nullopt;
  return Range{0, static_cast<int64_t>(failed.parameter("max_wr").optional().value_or(*srq->max_wr)),
               fmt::format("the limit cannot be above max_wr of {}", object_name(srq->id))};
}

MaybeRange route_timeouts(const FailedCall& failed) {
  if (!failed.call.is(CallId::rdma_resolve_route)) return std::nullopt;
  return Range{1, INT32_MAX, "the kernel does not take a timeout of 0 for a route"};
}

MaybeRange option_lengths(const FailedCall& failed) {
  if (failed.parameter("level").integer() != RDMA_OPTION_ID) return std::nullopt;
  const int64_t option = failed.parameter("optname").integer();
  const bool is_byte = option == RDMA_OPTION_ID_TOS || option == RDMA_OPTION_ID_ACK_TIMEOUT;
  if (!is_byte && option != RDMA_OPTION_ID_REUSEADDR && option != RDMA_OPTION_ID_AFONLY) return std::nullopt;
  return is_byte ? Range{1, 1, "this option is a uint8_t"} : Range{4, 4, "this option is an int"};
}

/// The connection manager's own header takes part of the message. iWARP has room for any length, and AF_IB no header.
MaybeRange private_data_lengths(const FailedCall& failed) {
  const model::Device* device = failed.device();
  const std::optional<model::CmId>& id = failed.failure.id;
  if (!id || device == nullptr || device->transport != IBV_TRANSPORT_IB || id->source.empty() ||
      id->source.front() == AF_IB)
    return std::nullopt;
  const bool is_ud = id->is_datagram();
  const int64_t most = failed.call.is(CallId::rdma_connect)  ? (is_ud ? 180 : 56)
                       : is_ud                               ? 136
                       : failed.call.is(CallId::rdma_accept) ? 196
                                                             : 148;
  return Range{0, most,
               fmt::format("that is the room in the message that {} sends for a QP of type {}", failed.call.name(),
                           is_ud ? "UD" : "RC")};
}

enum class Enforced {
  Always,
  BySome,  // Some devices cut the value to its width, and others refuse it. So it is only a likely cause.
};

/// A field with fixed bounds.
struct FixedRange {
  std::string_view field;
  int64_t least;
  int64_t most;
  std::string_view reason;
  Enforced enforced = Enforced::Always;
  int only_error = 0;  // Set if the kernel gives this in place of EINVAL.
};

constexpr FixedRange kFixedRanges[] = {
    {"path_mtu", IBV_MTU_256, IBV_MTU_4096, "it is an enum ibv_mtu, not a number of bytes"},
    {"timeout", 0, 31, "it is a 5-bit exponent, and stands for 4.096 us times 2 to that power"},
    {"alt_timeout", 0, 31, "it is a 5-bit exponent"},
    {"cqe", 1, INT32_MAX, "a CQ needs room for a completion"},
    {"qkey", 0, INT32_MAX, "a qkey with its top bit set needs CAP_NET_RAW", Enforced::Always, EPERM},
    {"retry_cnt", 0, 7, "it has 3 bits", Enforced::BySome},
    {"rnr_retry", 0, 7, "it has 3 bits, and 7 means for ever", Enforced::BySome},
    {"min_rnr_timer", 0, 31, "it is a 5-bit code", Enforced::BySome},
    {"sl", 0, 15, "it has 4 bits", Enforced::BySome},
    {"flow_label", 0, 0xfffff, "it has 20 bits", Enforced::BySome},
    {"dest_qp_num", 0, 0xffffff, "it has 24 bits", Enforced::BySome},
};

/// A field whose bounds depend on the device or on the objects of the call.
struct DependentRange {
  std::string_view field;
  MaybeRange (*range)(const FailedCall&);
  Enforced enforced = Enforced::Always;
};

constexpr DependentRange kDependentRanges[] = {
    {"port_num", ports},
    {"alt_port_num", ports},
    {"comp_vector", completion_vectors},
    {"pkey_index", partitions},
    {"cqe", unpolled_entries},
    {"max_wr", unpolled_entries},
    {"max_wr", srq_depths},
    {"srq_limit", srq_limits},
    {"timeout_ms", route_timeouts},
    {"optlen", option_lengths},
    {"private_data_len", private_data_lengths},
    {"path_mtu", active_mtus, Enforced::BySome},
};

Verdict outside(std::string_view name, const Value& value, const MaybeRange& range) {
  if (!range || (value.integer() >= range->least && value.integer() <= range->most)) return std::nullopt;
  const std::string wanted = range->least == range->most ? std::to_string(range->least)
                             : range->most == INT32_MAX && value.integer() < range->least
                                 ? fmt::format("at least {}", range->least)
                                 : fmt::format("from {} to {}", range->least, range->most);
  return Finding{.rule = Rule::AttributeRange,
                 .reason = fmt::format("{} {} is out of range", name, value.integer()),
                 .cause = fmt::format("{} must be {}: {}", name, wanted, range->reason),
                 .fix = fmt::format("make {} {}", name, wanted),
                 .values = {{name, value.integer()}}};
}

/// The first finding that `test` gives for an input of the call.
template <class Test>
Verdict first_among_inputs(const FailedCall& failed, const Test& test) {
  Verdict verdict;
  model::each_input(failed.call.args.get(), [&](const Value& field, const Value& holder) {
    if (!verdict && !field.is_bare_pointer()) verdict = test(field.member()->name, field, holder);
  });
  return verdict;
}

Verdict out_of_range(const FailedCall& failed, Enforced enforced) {
  const bool is_invalid = failed.is_any({0, EINVAL, ENOENT, ENODEV});
  return first_among_inputs(failed, [&](std::string_view name, const Value& value, const Value& holder) {
    if (name == "port_num" && holder["is_global"])
      return outside("ah_attr.port_num", value, is_invalid ? ports(failed) : std::nullopt);
    Verdict verdict;
    for (const FixedRange& row : kFixedRanges) {
      if (row.field == name && row.enforced == enforced &&
          (row.only_error != 0 ? failed.error == row.only_error : is_invalid))
        verdict = outside(row.field, value, Range{row.least, row.most, std::string(row.reason)});
    }
    for (const DependentRange& row : kDependentRanges) {
      if (!verdict && row.field == name && row.enforced == enforced && is_invalid)
        verdict = outside(row.field, value, row.range(failed));
    }
    return verdict;
  });
}

/// The trace's own tables give the constants of every enum and set of flags.
Verdict unknown_constant(std::string_view name, const Value& value, const Value& /*holder*/) {
  constexpr size_t kNamesShown = 8;
  const read::EnumType* known = value.member()->constants;
  // In hints, 0 stands for "any".
  if (known == nullptr || (name.starts_with("ai_") && value.number() == 0)) return std::nullopt;
  const bool is_flags = value.member()->kind == read::Kind::Flags;
  // The kernel ignores the access flags in the optional range that it does not know.
  uint64_t unknown_bits = value.number() & ~(name == "access" ? uint64_t{IBV_ACCESS_OPTIONAL_RANGE} : 0);
  std::vector<std::string> names;
  for (const read::EnumType::Constant& constant : known->constants) {
    if (!is_flags && constant.value == value.integer()) return std::nullopt;
    unknown_bits &= ~static_cast<uint64_t>(constant.value);
    if (names.size() < kNamesShown) names.push_back(constant.name);
  }
  if (is_flags && unknown_bits == 0) return std::nullopt;
  return Finding{
      .rule = Rule::AttributeRange,
      .reason = is_flags ? fmt::format("{} has the unknown bits {}", name, hex_text(unknown_bits))
                         : fmt::format("{} {} is no known constant", name, value.integer()),
      .cause = fmt::format("{} is {}, and its constants {} {}", name, describe::value_text(value),
                           names.size() < known->constants.size() ? "include" : "are", list_text(names)),
      .fix = fmt::format("set {} from its own constants, and check that it is not left uninitialised", name)};
}

Verdict unknown_family(std::string_view name, const Value& value, const Value& /*holder*/) {
  sa_family_t family = AF_INET;
  if (value.member()->kind == read::Kind::SockAddr && name != "src_addr" && value.bytes().size() >= sizeof family)
    std::memcpy(&family, value.bytes().data(), sizeof family);
  if (family == AF_INET || family == AF_INET6 || family == AF_IB) return std::nullopt;
  return Finding{.rule = Rule::AttributeRange,
                 .reason = fmt::format("the address family of {} is {}", name, family),
                 .cause = "rdma_cm takes only AF_INET, AF_INET6 and AF_IB",
                 .fix = "set sin_family, or sin6_family"};
}

}  // namespace

Verdict limit_exceeded(const Context& /*context*/, const FailedCall& failed) {
  const model::Device* device = failed.device();
  if (device == nullptr || !failed.is_any({0, EINVAL, ENOMEM, E2BIG, EAGAIN, EBUSY, ENOSPC})) return std::nullopt;
  Verdict verdict;
  model::each_input(failed.call.args.get(), [&](const Value& value, const Value& /*holder*/) {
    const auto* row = std::ranges::find(kDeviceLimits, value.member()->name, &DeviceLimit::field);
    if (row == std::end(kDeviceLimits) || (row->only_for != ObjectKind::None && !is_about(failed, row->only_for)))
      return;
    const Value limit = device->limits[row->limit];
    if (!limit || value.number() <= limit.number() || is_exempt(failed, row->field, value) ||
        (limit.number() == 0 && row->only_for == ObjectKind::Mr))
      return;
    const std::string excess =
        fmt::format("{} {} is above the device's {}", row->field, value.number(), limit.number());
    if (verdict) return verdict->evidence.push_back("also, " + excess);
    verdict = {
        .rule = Rule::LimitExceeded,
        .reason = excess,
        .cause = fmt::format("{} is {}, and {} of {} is {}", row->field, value.number(), row->limit,
                             base::printable(device->name), limit.number()),
        .fix = fmt::format("ask for at most {}{}; ibv_query_device gives the limit as {}", limit.number(),
                           row->setting ? setting_text(failed.process, failed.failure.call.at.site, *row->setting) : "",
                           row->limit),
        .values = {{row->field, value.number()}, {row->limit, limit.number()}}};
  });
  return verdict;
}

Verdict attribute_range(const Context& /*context*/, const FailedCall& failed) {
  if (Verdict verdict = out_of_range(failed, Enforced::Always)) return verdict;
  return failed.is_any({0, EINVAL, EAFNOSUPPORT}) ? first_among_inputs(failed, unknown_family) : std::nullopt;
}

Verdict doubtful_attribute(const Context& /*context*/, const FailedCall& failed) {
  if (!failed.is_any({0, EINVAL})) return std::nullopt;
  constexpr int64_t kUsualInline = 256;
  // A library that is newer than the recorder may know more constants.
  Verdict verdict = first_among_inputs(failed, unknown_constant);
  if (!verdict) verdict = out_of_range(failed, Enforced::BySome);
  if (const int64_t size = failed.parameter("cap")["max_inline_data"].integer(); !verdict && size > kUsualInline) {
    verdict = {.rule = Rule::LimitExceeded,
               .reason = fmt::format("max_inline_data {} is more than the device takes", size),
               .cause = fmt::format("every other size is within the device's limits; for max_inline_data it publishes "
                                    "none, and most devices allow less than {}",
                                    size),
               .fix = "ask for less, halving it until the call succeeds" +
                      setting_text(failed.process, failed.failure.call.at.site, Setting::Inline)};
  }
  if (verdict) verdict->likely = true;
  return verdict;
}

}  // namespace rdmatrace::rules
