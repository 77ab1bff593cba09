// Objects that cannot be made because they are too large or too many, and the leaks behind that.
#include "viewer/rules/calls/failed_call.hpp"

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

/// Values that stand for something else than a size, or that the call does not read.
bool is_exempt(const FailedCall& failed, std::string_view field, const Value& value) {
  constexpr uint64_t kLetTheDeviceChoose = 0xff;
  if (field.starts_with("max_recv")) return failed.parameter("srq").handle() != 0;
  if (field == "initiator_depth" || field == "responder_resources") return value.number() == kLetTheDeviceChoose;
  return field == "cqe" && value.integer() < 0;
}

/// How many of the provider's blocks each send request of a new QP takes. 1 where it does not count in blocks.
uint64_t blocks_per_request(const FailedCall& failed) {
  const std::optional<glossary::SendRing>& ring = failed.process.provider(failed.context()).send_ring;
  const int64_t type = failed.parameter("qp_type").integer();
  // The provider refuses it before it asks the kernel.
  if (!ring || failed.error != EINVAL || failed.syscall != nullptr || type < IBV_QPT_RC || type > IBV_QPT_UD) return 1;
  // A QP that does not say which operations it will use gets room for all that its type has.
  const Value operations = failed.parameter("send_ops_flags");
  const auto uses = [&](uint64_t flags) {
    return operations ? (operations.number() & flags) != 0 : type != IBV_QPT_UD;
  };
  const uint64_t header =
      uses(IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)                         ? ring->window_header
      : uses(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD) ? ring->atomic_header
      : uses(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ)
          ? ring->rdma_header
          : ring->send_header;
  const auto units = [](uint64_t size, uint64_t unit) { return (size + unit - 1) / unit; };
  const uint64_t inline_size = static_cast<uint32_t>(failed.parameter("cap")["max_inline_data"].number());
  const uint64_t segments =
      std::max<uint64_t>(static_cast<uint32_t>(failed.parameter("cap")["max_send_sge"].number()),
                         inline_size != 0 ? units(inline_size + ring->inline_header, ring->per_sge) : 0);
  const uint64_t blocks =
      units(header + (type == IBV_QPT_UD ? ring->address : 0) + segments * ring->per_sge, ring->block);
  return blocks <= ring->most_blocks ? blocks : 1;
}

/// Fewer dead QPs than this are connections that are being closed.
constexpr uint64_t kFewestLeaked = 8;

struct Counted {
  ObjectKind kind;
  std::string_view noun;
  std::string_view limit;
};
constexpr Counted kCounted[] = {{ObjectKind::Qp, "QP", "max_qp"}, {ObjectKind::Cq, "CQ", "max_cq"},
                                {ObjectKind::Mr, "MR", "max_mr"}, {ObjectKind::Pd, "PD", "max_pd"},
                                {ObjectKind::Ah, "AH", "max_ah"}, {ObjectKind::Srq, "SRQ", "max_srq"},
                                {ObjectKind::Mw, "MW", "max_mw"}};

/// The QPs that were in the error state when the call failed, if they are most of the process's.
std::vector<const Qp*> leaked_qps(const FailedCall& failed) {
  const Time time = failed.call.at.time;
  std::vector<const Qp*> leaked;
  for (const auto& qp : failed.process.qps) {
    const bool is_dead = (qp->drained && qp->drained->time <= time) || (qp->failure && qp->failure->first_time <= time);
    if (is_dead && !qp->life.ended_before(time)) leaked.push_back(qp.get());
  }
  if (leaked.size() < std::max(kFewestLeaked, failed.failure.live_count(ObjectKind::Qp) / 2)) leaked.clear();
  return leaked;
}

/// Says where most of the objects of that kind were made. Those that were destroyed later are no longer known.
void add_maker(const Context& context, const FailedCall& failed, const Counted& counted, Finding& finding) {
  std::map<uint64_t, uint64_t> by_site;
  for (const auto& [id, object] : failed.process.live) {
    if (format::kind_of(id) == counted.kind && object.made.time <= failed.call.at.time) ++by_site[object.made.site];
  }
  const auto most = std::ranges::max_element(by_site, {}, [](const auto& entry) { return entry.second; });
  if (most != by_site.end() && most->second >= kFewestLeaked)
    finding.evidence.push_back(fmt::format("{} that {} made were never destroyed",
                                           count_text(most->second, counted.noun),
                                           context.where(failed.process, {failed.call.at.time, most->first})));
}

Verdict device_is_full(const FailedCall& failed, const Counted& made) {
  const model::Device* device = failed.device();
  const uint64_t limit = device != nullptr ? device->limits[made.limit].number() : 0;
  const uint64_t live = failed.failure.live_count(made.kind);
  // The kernel and other processes hold a few of the device's too.
  if (limit == 0 || live < limit - limit / 100) return std::nullopt;
  return Finding{.rule = Rule::LimitExceeded,
                 .reason = fmt::format("the device has no room for another {}", made.noun),
                 .cause = fmt::format("the process holds {} of them, and {} of {} is {}", live, made.limit,
                                      failed.device_name(), limit),
                 .fix = "destroy those that are no longer needed",
                 .values = {{"live", live}, {made.limit, limit}},
                 .likely = live < limit};
}

/// EAGAIN is how the kernel's rdma cgroup controller refuses an object.
Verdict cgroup_is_full(const FailedCall& failed) {
  if (failed.error != EAGAIN) return std::nullopt;
  std::vector<std::string> held;
  for (const Counted& counted : kCounted) {
    if (const uint64_t live = failed.failure.live_count(counted.kind)) held.push_back(count_text(live, counted.noun));
  }
  return Finding{.rule = Rule::ObjectQuota,
                 .reason = "the quota of RDMA objects is spent",
                 .cause = "the kernel gives EAGAIN when a cgroup has reached its rdma.max" +
                          (held.empty() ? "" : ", and the process holds " + list_text(held)),
                 .likely = true};
}

}  // namespace

Verdict limit_exceeded(const Context& /*context*/, const FailedCall& failed) {
  if (failed.device() == nullptr || !failed.is_any({0, EINVAL, ENOMEM, E2BIG, EAGAIN, EBUSY, ENOSPC}))
    return std::nullopt;
  Verdict verdict;
  model::each_input(failed.call.args.get(), [&](const Value& value, const Value& /*holder*/) {
    const auto* row = std::ranges::find(kDeviceLimits, value.member()->name, &DeviceLimit::field);
    if (row == std::end(kDeviceLimits) || (row->only_for != ObjectKind::None && !failed.is_about(row->only_for)))
      return;
    const Value limit = failed.device()->limits[row->limit];
    const uint64_t blocks = row->field == "max_send_wr" ? blocks_per_request(failed) : 1;
    const uint64_t most = limit.number() / blocks;
    if (!limit || value.number() <= most || is_exempt(failed, row->field, value) ||
        (most == 0 && row->only_for == ObjectKind::Mr))
      return;
    Finding finding = violation(Rule::LimitExceeded, row->field, value.number(), fmt::format("at most {}", most),
                                fmt::format("{} of {} is {}", row->limit, failed.device_name(), limit.number()),
                                fmt::format("ask for at most {}{}; ibv_query_device gives the limit as {}", most,
                                            row->setting ? failed.setting(*row->setting) : "", row->limit));
    if (verdict) return verdict->evidence.push_back("also, " + finding.reason);
    finding.values = {{row->field, value.number()}, {row->limit, limit.number()}};
    if (blocks > 1) finding.values.emplace_back("blocks_per_request", blocks);
    if (blocks > 1) finding.cause += fmt::format(" blocks of 64 bytes, and a request of this size takes {}", blocks);
    verdict = std::move(finding);
  });
  return verdict;
}

Verdict object_quota(const Context& context, const FailedCall& failed) {
  if (!failed.is_any({0, EINVAL, ENOMEM, EAGAIN, EBUSY, ENOSPC})) return std::nullopt;
  if (failed.makes(ObjectKind::Context)) return cgroup_is_full(failed);
  const auto* made = std::ranges::find_if(kCounted, [&](const Counted& counted) { return failed.makes(counted.kind); });
  if (made == std::end(kCounted)) return std::nullopt;
  Verdict verdict = device_is_full(failed, *made);
  if (!verdict) verdict = cgroup_is_full(failed);
  const std::vector<const Qp*> leaked = leaked_qps(failed);
  if (!verdict && (leaked.empty() || made->kind != ObjectKind::Qp || !failed.is_any({ENOMEM, ENOSPC})))
    return std::nullopt;
  if (!verdict) {
    verdict = {.rule = Rule::ObjectQuota,
               .reason = "there is no room for another QP",
               .cause = fmt::format("the process holds {}", count_text(failed.failure.live_count(made->kind), "QP")),
               .likely = true};
  }
  add_maker(context, failed, *made, *verdict);
  // A device counts each kind of object by itself, and a cgroup all together.
  if (leaked.empty() || (made->kind != ObjectKind::Qp && verdict->rule != Rule::ObjectQuota)) return verdict;
  verdict->reason +=
      fmt::format(": {} were left in the error state and never destroyed", count_text(leaked.size(), "QP"));
  if (const std::optional<Moment>& drained = leaked.back()->drained)
    verdict->evidence.push_back("the last of them was moved to the error state " +
                                context.when_and_where(failed.process, *drained));
  verdict->fix = "call ibv_destroy_qp on each QP once its requests are flushed: a QP in the error state still counts";
  verdict->values.emplace_back("leaked_qps", leaked.size());
  return verdict;
}

}  // namespace rdmatrace::rules
