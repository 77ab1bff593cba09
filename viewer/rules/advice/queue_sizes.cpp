// Advice on how queues were sized and used: a small CQ, one request or read at a time, and a small path MTU.
#include <algorithm>

#include "viewer/rules/advice/advice.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

/// The smaller of the active MTUs of its port and, if that is traced, of its peer's.
uint64_t usable_mtu(const Qp& qp, Time time) {
  const auto mtu_of = [&](const Qp& end) {
    const model::Port* port = end.process->port(end.context, end.port);
    return port != nullptr ? mtu_bytes(port->near(time).active_mtu) : 0;
  };
  return qp.peer != nullptr ? std::min(mtu_of(qp), mtu_of(*qp.peer)) : mtu_of(qp);
}

class QueueSizes : public Advice {
 public:
  void before_destroy(const Process& process, const read::Event& event) override {
    // While its first QP is destroyed, a CQ still has all the others.
    if (format::kind_of(event.object) == ObjectKind::Cq) checked_.erase(event.object);
    if (format::kind_of(event.object) == ObjectKind::Qp) check_cqs(process);
  }

  void closed(const Qp& qp) override {
    check_depth(qp);
    check_read_depth(qp);
  }

  void finished(const Process& process) override {
    check_cqs(process);
    checked_.clear();
    checked_at_ = 0;
  }

  void report(const Context& context, Findings& findings) override {
    for (const Process& process : context.job.processes()) {
      for (const auto& qp : process.qps) check_mtu(*qp);
    }
    Advice::report(context, findings);
  }

 private:
  void check_cqs(const Process& process) {
    // Under churn this would be every CQ at every destroy. Waiting for twice the traffic keeps it to a few times.
    if (process.traffic_seen <= 2 * checked_at_) return;
    checked_at_ = process.traffic_seen;
    for (const auto& [id, cq] : process.cqs) {
      if (cq.last_completion != 0 && !cq.qps.empty() && checked_.insert(id).second) check_cq(process, cq);
    }
  }

  void check_cq(const Process& process, const model::Cq& cq) {
    uint64_t places = 0;
    std::set<ObjectId> srqs;
    for (const Qp* qp : cq.qps) {
      if (!qp->cap) continue;
      if (qp->send_cq == cq.id && qp->counts.signalled != 0) places += qp->cap->max_send_wr;
      if (qp->recv_cq != cq.id) continue;
      const model::Srq* srq = find_in(process.srqs, qp->srq);
      if (srq != nullptr && srqs.insert(qp->srq).second) places += srq->max_wr.value_or(0);
      if (srq == nullptr && qp->counts.receives != 0) places += qp->cap->max_recv_wr;
    }
    // Providers round a queue up to a power of two, which the program may not know of.
    if (cq.cqe == 0 || places < 2 * cq.cqe || !is_first(Rule::CqTooSmall, process, cq.life.made)) return;
    advise(process, cq.life.made,
           {.rule = Rule::CqTooSmall,
            .reason = fmt::format("{} has room for {} completions, and the queues that use it hold {} requests",
                                  object_name(cq.id), cq.cqe, places),
            .cause = fmt::format("it serves {}; if more complete than it holds before it is polled, it overflows and "
                                 "they all fail",
                                 count_text(cq.qps.size(), "QP")),
            .fix = fmt::format("make it with a cqe of {}, or never have more than {} signalled requests and receives "
                               "outstanding{}",
                               places, cq.cqe, setting_text(process, cq.life.made.site, Setting::CqSize)),
            .values = {{"cqe", cq.cqe}, {"requests", places}}});
  }

  void check_depth(const Qp& qp) {
    const model::Counts& counts = qp.counts;
    // A client that waits for each reply has no second request to send.
    if (qp.sends.deepest != 1 || std::min(counts.sends, counts.sends_done) < kRepeatsThatShowAHabit ||
        2 * counts.receives_done > counts.sends || !qp.connected ||
        !is_first(Rule::DepthOfOne, *qp.process, qp.sends.last_post))
      return;
    const Time each = (qp.sends.last_success - qp.connected->time) / static_cast<Time>(counts.sends);
    advise(*qp.process, qp.sends.last_post,
           {.rule = Rule::DepthOfOne,
            .reason = fmt::format("{} never had more than one request outstanding", qp_text(qp)),
            .cause = fmt::format("each of its {} requests was posted only after the one before had completed, so the "
                                 "link stood idle for a round trip in between",
                                 counts.sends),
            .evidence = {fmt::format("it sent {} every {}, on average",
                                     base::size_text(counts.bytes_sent / counts.sends), base::duration_text(each))},
            .fix = "if bandwidth matters, post several requests before polling, each with its own buffer",
            .values = {{"requests", counts.sends}, {"ns_per_request", each}}});
  }

  void check_read_depth(const Qp& qp) {
    const model::Device* device = qp.process->device(qp.context);
    const uint64_t limit = device != nullptr ? device->limits["max_qp_init_rd_atom"].number() : 0;
    const uint64_t depth = qp.max_rd_atomic.value_or(0);
    const uint64_t demand = std::min(qp.sends.deepest, limit);
    if (depth == 0 || demand < 2 * depth || qp.mix.reads <= qp.mix.messages + qp.mix.writes ||
        qp.counts.sends < kRepeatsThatShowAHabit || !is_first(Rule::ReadDepth, *qp.process, qp.state_set))
      return;
    advise(*qp.process, qp.state_set,
           {.rule = Rule::ReadDepth,
            .reason = fmt::format("{} kept up to {} requests posted, mostly reads, and its max_rd_atomic is {}",
                                  qp_text(qp), qp.sends.deepest, depth),
            .cause = fmt::format("the other reads wait in the send queue, though {} allows {} in flight",
                                 base::printable(device->name), limit),
            .fix = fmt::format("raise max_rd_atomic here, and max_dest_rd_atomic at the peer, to {}", demand),
            .values = {{"max_rd_atomic", depth}, {"posted", qp.sends.deepest}, {"max_qp_init_rd_atom", limit}}});
  }

  void check_mtu(const Qp& qp) {
    const uint64_t mtu = mtu_bytes(qp.path_mtu.value_or(0));
    if (mtu == 0 || !qp.connected || qp.is_datagram() || qp.counts.sends == 0) return;
    const uint64_t usable = usable_mtu(qp, qp.connected->time);
    const uint64_t mean = qp.counts.bytes_sent / qp.counts.sends;
    if (mtu >= usable || mean <= mtu || !is_first(Rule::SmallPathMtu, *qp.process, *qp.connected)) return;
    const auto packets = [&](uint64_t size) { return (mean + size - 1) / size; };
    advise(*qp.process, *qp.connected,
           {.rule = Rule::SmallPathMtu,
            .reason = fmt::format("path_mtu of {} is {}, and its port's active MTU is {}", qp_text(qp), mtu, usable),
            .cause = fmt::format("its average request of {} takes {} packets, where {} would do", base::size_text(mean),
                                 packets(mtu), packets(usable)),
            .fix = fmt::format("set path_mtu to IBV_MTU_{} at both ends, if every switch between them carries that{}",
                               usable, setting_text(*qp.process, qp.connected->site, Setting::Mtu)),
            .values = {{"path_mtu", mtu}, {"active_mtu", usable}}});
  }

  // Of the process that is being read.
  std::set<ObjectId> checked_;
  uint64_t checked_at_ = 0;  // Its traffic so far, when its CQs were last gone through.
};

}  // namespace

std::unique_ptr<Check> queue_sizes() { return std::make_unique<QueueSizes>(); }

}  // namespace rdmatrace::rules
