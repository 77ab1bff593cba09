// CQs that were sent more completions than they can hold.
#include <algorithm>

#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Cq;

/// Finds the most signalled sends that each CQ had outstanding at once.
class CqLoad : public Check {
 public:
  void before_post(const Qp& qp, const Work& work) override {
    if (work.is_receive || !work.is_signalled) return;
    const std::optional<uint32_t> before = qp.signalled_outstanding_before(work);
    if (!before) return;
    Load& load = loads_[qp.send_cq];
    uint32_t& share = shares_[qp.id];
    load.now = load.now - share + *before + 1;
    share = *before + 1;
    load.most = std::max(load.most, load.now);
  }

  void completed(const Qp& qp, const Work& work, const read::Event& /*poll*/, const read::Completion& wc) override {
    uint32_t* share = !work.is_receive && wc.status == IBV_WC_SUCCESS ? find_in(shares_, qp.id) : nullptr;
    if (share == nullptr || *share == 0) return;
    --*share;
    --loads_[qp.send_cq].now;
  }

  void closed(const Qp& qp) override {
    if (const auto share = shares_.extract(qp.id)) loads_[qp.send_cq].now -= share.mapped();
  }

  void before_destroy(const Process& process, const read::Event& event) override {
    if (const auto load = loads_.extract(event.object)) keep_if_overloaded(process, event.object, load.mapped());
  }

  void finished(const Process& process) override {
    for (const auto& [id, load] : loads_) keep_if_overloaded(process, id, load);
    loads_.clear();
    shares_.clear();
  }

  /// 0 unless that was more than the CQ holds.
  [[nodiscard]] uint64_t overload(const Process& process, ObjectId cq) const {
    const auto found = overloads_.find({process.index, cq});
    return found != overloads_.end() ? found->second : 0;
  }

 private:
  struct Load {
    uint64_t now = 0;
    uint64_t most = 0;
  };

  void keep_if_overloaded(const Process& process, ObjectId id, const Load& load) {
    const Cq* cq = find_in(process.cqs, id);
    if (cq != nullptr && cq->cqe != 0 && load.most > cq->cqe) overloads_[{process.index, id}] = load.most;
  }

  // Of the process that is being read.
  std::unordered_map<ObjectId, Load> loads_;       // By CQ.
  std::unordered_map<ObjectId, uint32_t> shares_;  // By QP: its part of Load::now.

  std::map<std::pair<size_t, ObjectId>, uint64_t> overloads_;
};

Finding overrun(const Context& context, const Process& process, const Cq& cq, uint64_t awaited) {
  Finding finding{
      .rule = Rule::CqOverrun,
      .reason = object_name(cq.id) + " overflowed",
      .cause = fmt::format("more completions arrived than its cqe of {} can hold", cq.cqe),
      .fix = "make cqe at least the sum of the depths of the queues that use the CQ, and poll it as requests complete"};
  finding.values = {{"cqe", cq.cqe}};
  if (awaited > cq.cqe)
    finding.cause =
        fmt::format("{} were outstanding at once, and its cqe is {}", count_text(awaited, "signalled request"), cq.cqe);
  const bool was_polled = cq.last_completion != 0 || cq.empty_polls != 0;
  if (!was_polled && process.traffic_whole_from == 0 && process.sees_traffic)
    finding.evidence.emplace_back("it was never polled");
  finding.evidence.push_back("it was made " + context.when_and_where(process, cq.life.made));
  finding.subject = &cq;
  return finding;
}

}  // namespace

std::unique_ptr<Check> cq_load() { return std::make_unique<CqLoad>(); }

Finding cq_overflowed(const Context& context, const Process& process, const Cq& cq) {
  const uint64_t awaited = context.check<CqLoad>().overload(process, cq.id);
  Finding finding = overrun(context, process, cq, awaited);
  finding.likely = awaited == 0;
  return finding;
}

/// A full CQ puts its QPs in the error state, and they then answer nobody.
Verdict peers_cq_overrun(const Context& context, const FailedRequest& failed) {
  const Qp* peer = failed.qp.peer;
  const Cq* cq = peer != nullptr ? find_in(peer->process->cqs, peer->recv_cq) : nullptr;
  const model::Counts& sent = failed.qp.counts;
  if (cq == nullptr || cq->cqe == 0 || !sent.exact || !peer->counts.exact || sent.sends != sent.signalled ||
      sent.sends != sent.messages || sent.sends_done < peer->counts.receives_done + cq->cqe)
    return std::nullopt;
  Finding finding = overrun(context, *peer->process, *cq, 0);
  finding.reason = "at the peer, " + finding.reason;
  finding.cause = fmt::format("{} had reached {} and were not polled, and its cqe is {}",
                              count_text(sent.sends_done - peer->counts.receives_done, "message"),
                              qp_text(*peer, failed.qp), cq->cqe);
  finding.likely = true;
  finding.culprits = Processes{peer->process};
  return finding;
}

Verdict cq_overrun(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const Process& process = *qp.process;
  const auto& loads = context.check<CqLoad>();
  for (const model::AsyncEvent& event : process.async_events) {
    const bool is_ours = event.type == IBV_EVENT_CQ_ERR && (event.element == qp.send_cq || event.element == qp.recv_cq);
    if (const Cq* cq = is_ours ? find_in(process.cqs, event.element) : nullptr)
      return overrun(context, process, *cq, loads.overload(process, cq->id));
  }
  const Cq* cq = find_in(process.cqs, qp.send_cq);
  const uint64_t awaited = loads.overload(process, qp.send_cq);
  if (cq == nullptr || awaited == 0) return std::nullopt;
  Finding finding = overrun(context, process, *cq, awaited);
  finding.likely = true;
  return finding;
}

}  // namespace rdmatrace::rules
