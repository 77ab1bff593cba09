// Requests that break the rules of the verbs manual, and that this provider let pass. Another will not.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kMostLenientCases = 256;
/// Bounds the work for each completion in a program that deregisters all the time.
constexpr size_t kRegionsSearched = 64;

Verdict broken_rule(const Qp& qp, const Work& work) {
  const read::Request& request = work.request;
  // The kernel moves an iWARP QP through its states by itself.
  if (qp.state < (work.is_receive ? IBV_QPS_INIT : IBV_QPS_RTS) && qp.cm_id == 0)
    return wrong_state(qp, work.is_receive, qp.state);
  if (work.is_receive) return std::nullopt;
  const bool fetches = request.opcode == IBV_WR_RDMA_READ || format::is_atomic(request.opcode);
  const bool may_be_too_long = (request.send_flags & IBV_SEND_INLINE) != 0 || request.num_sge > 1;
  if (Verdict verdict = fetches || may_be_too_long ? malformed(qp, work) : std::nullopt) return verdict;
  return fetches && qp.max_rd_atomic == 0 ? Verdict(no_read_depth(qp)) : std::nullopt;
}

class LenientProvider : public Check {
 public:
  void before_post(const Qp& qp, const Work& work) override {
    if (qp.is_opaque || qp.type < IBV_QPT_RC || qp.type > IBV_QPT_UD || suspects_.contains(&qp) ||
        suspects_.size() >= kMostLenientCases)
      return;
    if (const Verdict verdict = broken_rule(qp, work)) {
      suspects_.emplace(
          &qp, Finding{.rule = Rule::LenientProvider,
                       .reason = fmt::format("for {}, {}", work_text(work), verdict->reason),
                       .cause = verdict->cause,
                       .fix = verdict->fix,
                       .evidence = {"this provider let it pass, and another may refuse it, fail it or drop it"},
                       .values = verdict->values,
                       .at = work.posted});
    }
  }

  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) override {
    if (wc.status == IBV_WC_SUCCESS && !work.is_receive && (work.request.send_flags & IBV_SEND_INLINE) == 0)
      check_regions(qp, work, poll.start);
  }

  void closed(const Qp& qp) override {
    const auto suspect = suspects_.extract(&qp);
    // Otherwise it did not pass, and a rule for the failure or the wait tells of it.
    if ((qp.failure && !qp.drained) || qp.is_opaque || qp.sends.last_post.time < qp.process->since) return;
    if (suspect && qp.has_worked())
      once(Rule::LenientProvider, *qp.process, suspect.mapped().at, [&] { return suspect.mapped(); });
    // With so few signalled, some run of unsignalled requests was longer than the queue.
    const model::Counts& counts = qp.counts;
    const uint64_t room = qp.cap ? qp.cap->max_send_wr : 0;
    if (room == 0 || !counts.exact || counts.sends <= (counts.signalled + 1) * room) return;
    once(Rule::NeverSignalled, *qp.process, qp.sends.last_post, [&] {
      return Finding{
          .rule = Rule::NeverSignalled,
          .reason = fmt::format("{} of the {} requests on {} were signalled, and its send queue holds {}",
                                counts.signalled == 0 ? "none" : fmt::format("only {}", counts.signalled), counts.sends,
                                qp_text(qp), room),
          .cause = "a request keeps its place in the queue until a later one's completion is polled",
          .evidence = {"this provider frees the place anyway; on mlx5, ibv_post_send would fail with ENOMEM"},
          .values = {{"sends", counts.sends}, {"signalled", counts.signalled}, {"max_send_wr", room}}};
    });
  }

  void report(const Context& /*context*/, Findings& findings) override {
    // A request that did not pass after all has its error already.
    std::set<std::pair<const Process*, Time>> failed;
    for (const Finding& each : findings) {
      if (each.is_error()) failed.emplace(each.process, each.at.time);
    }
    std::ranges::copy_if(found_, std::back_inserter(findings), [&](const Finding& each) {
      return !failed.contains({each.process, each.at.time});
    });
  }

 private:
  /// While a process is being read, its regions are those that have ended, in that order.
  void check_regions(const Qp& qp, const Work& work, Time polled) {
    const std::vector<model::Region>& ended = qp.process->regions;
    const auto oldest = ended.rbegin() + static_cast<ptrdiff_t>(std::min(ended.size(), kRegionsSearched));
    for (auto region = ended.rbegin(); region != oldest && !region->life.ended_before(work.posted.time); ++region) {
      const auto is_in_it = [&](const read::Sge& sge) { return sge.lkey == region->lkey && sge.length != 0; };
      if (region->context != qp.context || region->life.made.time >= work.posted.time ||
          std::ranges::none_of(work.sges(), is_in_it))
        continue;
      const Moment at = region->life.ended.value_or(Moment{});
      return once(Rule::DeregisteredInUse, *qp.process, at, [&] {
        return Finding{
            .rule = Rule::DeregisteredInUse,
            .reason = fmt::format("{} was {} while {} was outstanding", object_name(region->id), region->ended_by,
                                  work_text(work)),
            .cause = fmt::format("the request was posted {} before that, and its completion was polled {} after",
                                 duration_text(at.time - work.posted.time), duration_text(polled - at.time)),
            .evidence = {"it succeeded, because the device happened to be done with the memory"},
            .values = {{"lkey", region->lkey}}};
      });
    }
  }

  std::map<const Qp*, Finding> suspects_;  // The first case of each QP that is not closed yet.
};

}  // namespace

std::unique_ptr<Check> lenient_provider() { return std::make_unique<LenientProvider>(); }

}  // namespace rdmatrace::rules
