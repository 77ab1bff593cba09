// Objects that cannot be made because too many exist, and the leaks behind that.
#include <algorithm>

#include "viewer/rules/calls/failed_call.hpp"

namespace rdmatrace::rules {
namespace {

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
  const auto most = std::max_element(by_site.begin(), by_site.end(),
                                     [](const auto& a, const auto& b) { return a.second < b.second; });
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
                                      base::printable(device->name), limit),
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
                 .fix =
                     "compare rdma.current with rdma.max in the process's cgroup; destroy what is no longer needed, "
                     "or raise the quota",
                 .likely = true};
}

}  // namespace

Verdict object_quota(const Context& context, const FailedCall& failed) {
  if (!failed.is_any({0, EINVAL, ENOMEM, EAGAIN, EBUSY, ENOSPC})) return std::nullopt;
  if (failed.makes(ObjectKind::Context)) return cgroup_is_full(failed);
  const auto* made = std::find_if(std::begin(kCounted), std::end(kCounted),
                                  [&](const Counted& counted) { return failed.makes(counted.kind); });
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
  if (leaked.empty()) return verdict;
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
