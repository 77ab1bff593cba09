// An MR that was deregistered under an outstanding send, which succeeded all the same.
#include <algorithm>

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

/// Bounds the work for each completion in a program that deregisters all the time.
constexpr size_t kRegionsSearched = 64;
constexpr size_t kMostCases = 256;

class DeregisteredInUse : public Check {
 public:
  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) override {
    // While a process is being read, its regions are those that have ended, in that order.
    const std::vector<model::Region>& ended = qp.process->regions;
    if (ended.empty() || work.is_receive || wc.status != IBV_WC_SUCCESS ||
        (work.request.send_flags & IBV_SEND_INLINE) != 0)
      return;
    const auto oldest = ended.rbegin() + static_cast<ptrdiff_t>(std::min(ended.size(), kRegionsSearched));
    for (auto region = ended.rbegin(); region != oldest && !region->life.ended_before(work.posted.time); ++region) {
      const auto is_in_it = [&](const read::Sge& sge) { return sge.lkey == region->lkey && sge.length != 0; };
      if (region->context == qp.context && region->life.made.time < work.posted.time &&
          std::any_of(work.sges().begin(), work.sges().end(), is_in_it))
        return add({qp.process, *region, work, poll.start});
    }
  }

  void report(const Context& context, Findings& findings) override {
    for (const Case& each : cases_) {
      const Moment deregistered = each.region.life.ended.value_or(Moment{});
      findings.push_back(
          {.rule = Rule::DeregisteredInUse,
           .reason = fmt::format("{} was {} while {} was outstanding", object_name(each.region.id),
                                 each.region.ended_by, work_text(each.work)),
           .cause = fmt::format("the request was posted {}, and its completion was polled only at {}",
                                context.when_and_where(*each.process, each.work.posted), context.when(each.polled)),
           .evidence = {"it succeeded, because the device happened to be done with the memory"},
           .fix = "poll the completion of every request that uses an MR before deregistering it",
           .values = {{"lkey", each.region.lkey}},
           .process = each.process,
           .at = deregistered,
           .count = each.count,
           .noticed = deregistered.time});
    }
  }

 private:
  struct Case {
    const Process* process;
    model::Region region;
    Work work;
    Time polled;
    uint64_t count = 1;
  };

  void add(const Case& found) {
    const auto site_of = [](const Case& each) { return each.region.life.ended.value_or(Moment{}).site; };
    const auto same = std::find_if(cases_.begin(), cases_.end(), [&](const Case& each) {
      return each.process == found.process && site_of(each) == site_of(found);
    });
    if (same != cases_.end()) {
      ++same->count;
    } else if (cases_.size() < kMostCases) {
      cases_.push_back(found);
    }
  }

  std::vector<Case> cases_;
};

}  // namespace

std::unique_ptr<Check> deregistered_in_use() { return std::make_unique<DeregisteredInUse>(); }

}  // namespace rdmatrace::rules
