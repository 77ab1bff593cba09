// Requests that break the rules of the verbs manual, and that this provider let pass. Another will not.
#include <algorithm>

#include "tracer/api/requests.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kMostLenientCases = 256;

Verdict posted_too_early(const Qp& qp, const Work& work) {
  // The kernel moves an iWARP QP through its states by itself.
  if (qp.state >= (work.is_receive ? IBV_QPS_INIT : IBV_QPS_RTS) || qp.cm_id != 0) return std::nullopt;
  const char* needed = work.is_receive ? "INIT" : "RTS";
  return Finding{
      .rule = Rule::LenientProvider,
      .reason = fmt::format("{} was posted while {} was in {}", work_text(work), qp_text(qp), state_text(qp.state)),
      .cause = fmt::format("a QP takes such a request only from {} on", needed),
      .fix = fmt::format("move the QP to {} before posting it", needed)};
}

Verdict read_without_depth(const Qp& qp, const Work& work) {
  if (qp.max_rd_atomic != 0) return std::nullopt;
  return Finding{.rule = Rule::LenientProvider,
                 .reason = fmt::format("{} was posted on a QP that may start no read or atomic", work_text(work)),
                 .cause = "max_rd_atomic is 0 on " + qp_text(qp),
                 .fix = "set max_rd_atomic (initiator_depth, with rdma_cm) to at least 1"};
}

Verdict broken_rule(const Qp& qp, const Work& work) {
  const read::Request& request = work.request;
  if (Verdict verdict = posted_too_early(qp, work)) return verdict;
  if (work.is_receive) return std::nullopt;
  const bool fetches = request.opcode == IBV_WR_RDMA_READ || format::is_atomic(request.opcode);
  const bool may_be_too_long = (request.send_flags & IBV_SEND_INLINE) != 0 || request.num_sge > 1;
  if (Verdict verdict = fetches || may_be_too_long ? malformed(qp, work) : std::nullopt) return verdict;
  return fetches ? read_without_depth(qp, work) : std::nullopt;
}

class LenientProvider : public Check {
 public:
  void before_post(const Qp& qp, const Work& work) override {
    if (qp.is_opaque || qp.type < IBV_QPT_RC || qp.type > IBV_QPT_UD || suspects_.contains(&qp) ||
        suspects_.size() + found_.size() >= kMostLenientCases)
      return;
    if (Verdict verdict = broken_rule(qp, work)) {
      verdict->rule = Rule::LenientProvider;
      verdict->severity = info(Rule::LenientProvider).severity;
      verdict->evidence = {"this provider let it pass, and another may refuse it, fail it or drop it"};
      verdict->process = qp.process;
      verdict->at = work.posted;
      verdict->noticed = work.posted.time;
      suspects_.emplace(&qp, std::move(*verdict));
    }
  }

  void closed(const Qp& qp) override {
    const auto suspect = suspects_.extract(&qp);
    // Otherwise it did not pass, and a rule for the failure or the wait tells of it.
    const bool passed = (!qp.failure || qp.drained) && qp.has_worked();
    if (suspect && passed && !qp.is_opaque) found_.push_back(std::move(suspect.mapped()));
    if (!qp.failure || qp.drained) check_signalling(qp);
  }

  void report(const Context& /*context*/, Findings& findings) override {
    // A request that did not pass after all has its error already.
    std::set<std::pair<const Process*, Time>> failed;
    for (const Finding& each : findings) {
      if (each.severity == Severity::Error) failed.emplace(each.process, each.at.time);
    }
    std::ranges::copy_if(found_, std::back_inserter(findings), [&](const Finding& each) {
      return !failed.contains({each.process, each.at.time});
    });
  }

 private:
  /// With so few signalled, some run of unsignalled requests was longer than the queue.
  void check_signalling(const Qp& qp) {
    const model::Counts& counts = qp.counts;
    const uint64_t room = qp.cap ? qp.cap->max_send_wr : 0;
    if (room == 0 || qp.is_opaque || !counts.exact || counts.sends <= (counts.signalled + 1) * room ||
        found_.size() >= kMostLenientCases)
      return;
    found_.push_back(
        {.rule = Rule::NeverSignalled,
         .reason = fmt::format("{} of the {} requests on {} were signalled, and its send queue holds {}",
                               counts.signalled == 0 ? "none" : fmt::format("only {}", counts.signalled), counts.sends,
                               qp_text(qp), room),
         .cause = "a request keeps its place in the queue until a later one's completion is polled",
         .evidence = {"this provider frees the place anyway; on mlx5, ibv_post_send would fail with ENOMEM"},
         .fix = fmt::format("set IBV_SEND_SIGNALED on at least one request in {}, and poll its completion",
                            std::max<uint64_t>(room / 2, 1)),
         .values = {{"sends", counts.sends}, {"signalled", counts.signalled}, {"max_send_wr", room}},
         .process = qp.process,
         .at = qp.sends.last_post,
         .noticed = qp.sends.last_post.time});
  }

  std::map<const Qp*, Finding> suspects_;  // The first case of each QP that is not closed yet.
  Findings found_;
};

}  // namespace

std::unique_ptr<Check> lenient_provider() { return std::make_unique<LenientProvider>(); }

}  // namespace rdmatrace::rules
