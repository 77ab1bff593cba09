// Messages that arrived in the end, after waiting out a long RNR timer because no receive was there at first.
#include <utility>

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kGapsKept = 64;

/// The codes run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on, and 0 follows 31.
constexpr Time rnr_timer_ns(unsigned code) {
  const unsigned step = code == 0 ? 32 : code;
  return step == 1 ? 10'000 : Time{step % 2 == 0 ? 10'000 : 15'000} << step / 2;
}
static_assert(rnr_timer_ns(0) == 655'360'000 && rnr_timer_ns(12) == 640'000 && rnr_timer_ns(31) == 491'520'000);

/// A request that stood first in its queue for long.
struct Gap {
  uint32_t message;  // Counted from 0 on its connection.
  Moment posted;
  Time lasted;
};

/// The latest gaps of one queue.
struct Gaps {
  Time last_completion = 0;
  std::vector<Gap> gaps;

  void add(uint32_t message, const Work& work, Time completed, Time shortest) {
    const Time lasted = completed - std::max(work.posted.time, std::exchange(last_completion, completed));
    if (lasted < shortest) return;
    if (gaps.size() == kGapsKept) gaps.erase(gaps.begin());
    gaps.push_back({message, work.posted, lasted});
  }
};

class RnrStalls : public Check {
 public:
  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) override {
    if (poll.start - work.posted.time < kSlowRnrTimer / 4 || wc.status != IBV_WC_SUCCESS || qp.type != IBV_QPT_RC)
      return;
    if (!work.is_receive && format::is_message(work.request.opcode))
      senders_[key_of(qp)].add(qp.number_of(work), work, poll.start, kSlowRnrTimer);
    if (work.is_receive && wc.qp != 0 && timer_of(qp) >= kSlowRnrTimer)
      receivers_[key_of(qp)].add(wc.position - qp.base.receives_done, work, poll.start, timer_of(qp) / 4);
  }

  void closed(const Qp& qp) override {
    for (auto* side : {&senders_, &receivers_}) {
      if (const auto found = side->find(key_of(qp)); found != side->end() && found->second.gaps.empty())
        side->erase(found);
    }
  }

  void report(const Context& context, Findings& findings) override {
    for (const Process& process : context.job.processes()) {
      for (const auto& qp : process.qps) {
        const auto sender = qp->peer != nullptr ? senders_.find(key_of(*qp)) : senders_.end();
        const auto receiver = sender != senders_.end() ? receivers_.find(key_of(*qp->peer)) : receivers_.end();
        if (receiver == receivers_.end()) continue;
        if (Verdict verdict = stalls(context, *qp, sender->second, receiver->second)) findings.push_back(*verdict);
      }
    }
  }

 private:
  using QpKey = std::tuple<size_t, ObjectId, Time>;

  static Time timer_of(const Qp& qp) { return qp.min_rnr_timer ? rnr_timer_ns(*qp.min_rnr_timer % 32) : 0; }
  static QpKey key_of(const Qp& qp) { return {qp.process->index, qp.id, qp.life.made.time}; }

  /// A stall is a send that took a whole timer, whose receive was posted after it and then stood unused.
  static Verdict stalls(const Context& context, const Qp& qp, const Gaps& sends, const Gaps& receives) {
    const Qp& peer = *qp.peer;
    const Time timer = timer_of(peer);
    const unsigned code = peer.min_rnr_timer.value_or(0);
    std::vector<std::pair<const Gap*, const Gap*>> found;
    Time lost = 0;
    for (const Gap& send : sends.gaps) {
      const auto receive = std::ranges::find(receives.gaps, send.message, &Gap::message);
      if (receive == receives.gaps.end() || send.lasted < timer - timer / 4 ||
          model::on_clock_of(qp, peer, receive->posted.time) <= send.posted.time)
        continue;
      found.emplace_back(&send, &*receive);
      lost += send.lasted;
    }
    if (found.empty()) return std::nullopt;
    const auto [send, receive] = found.front();
    Finding finding{
        .rule = Rule::RnrStall,
        .reason = fmt::format("the peer ran out of receives, and each retry waited {} because its min_rnr_timer is {}",
                              duration_text(timer), code),
        .cause = fmt::format("a message that finds no receive is sent again only after the min_rnr_timer of {}{}",
                             qp_text(peer, qp), code == 0 ? ", and 0 stands for the longest wait" : ""),
        .evidence = {fmt::format("message {} was posted at {}, and its receive only {}", uint64_t{send->message} + 1,
                                 context.when(send->posted.time),
                                 context.when_and_where(*peer.process, receive->posted))},
        .values = {{"min_rnr_timer", code}},
        .likely = !share_a_clock(qp, peer),
        // Many programs lose one race at the start of a connection.
        .severity = found.size() > 1 ? Severity::Warning : Severity::Note,
        .symptom = fmt::format("{}{} on {} stalled, for {} in all", sends.gaps.size() == kGapsKept ? "at least " : "",
                               count_text(found.size(), "send"), qp_text(qp), duration_text(lost)),
        .process = qp.process,
        .at = send->posted,
        .count = found.size(),
        .culprits = Processes{peer.process},
        .noticed = send->posted.time};
    finding.fix += setting_text(*peer.process, receive->posted.site, Setting::RnrTimer);
    return finding;
  }

  std::map<QpKey, Gaps> senders_;
  std::map<QpKey, Gaps> receivers_;  // Those with a slow timer.
};

}  // namespace

std::unique_ptr<Check> rnr_stalls() { return std::make_unique<RnrStalls>(); }

}  // namespace rdmatrace::rules
