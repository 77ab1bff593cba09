// Messages that arrived in the end, after waiting out a long RNR timer because no receive was there at first.
#include <algorithm>
#include <utility>

#include "tracer/api/requests.hpp"
#include "viewer/rules/engine/context.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kGapsKept = 64;
constexpr unsigned kUsualTimer = 12;

/// The codes run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on, and 0 follows 31.
constexpr Time rnr_timer_ns(unsigned code) {
  const unsigned step = code == 0 ? 32 : code;
  return step == 1 ? 10'000 : Time{step % 2 == 0 ? 10'000 : 15'000} << step / 2;
}
static_assert(rnr_timer_ns(0) == 655'360'000 && rnr_timer_ns(kUsualTimer) == 640'000 &&
              rnr_timer_ns(31) == 491'520'000);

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
  void before_modify(const Qp& qp, const read::Event& event) override {
    const Value timer = event.args["attr"]["min_rnr_timer"];
    if (!timer) return;
    const unsigned code = timer.number() % 32;
    if (rnr_timer_ns(code) < kSlowRnrTimer) {
      receivers_.erase(key_of(qp));
    } else {
      receivers_[key_of(qp)] = {code, {}};
    }
  }

  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) override {
    if (poll.start - work.posted.time < kSlowRnrTimer / 4 || wc.status != IBV_WC_SUCCESS || qp.type != IBV_QPT_RC)
      return;
    if (!work.is_receive) {
      if (format::is_message(work.request.opcode))
        senders_[key_of(qp)].add(work.message_index - qp.base.messages, work, poll.start, kSlowRnrTimer);
    } else if (const auto found = receivers_.find(key_of(qp)); found != receivers_.end() && wc.qp != 0) {
      found->second.receives.add(wc.position - qp.base.receives_done, work, poll.start,
                                 rnr_timer_ns(found->second.timer) / 4);
    }
  }

  void closed(const Qp& qp) override {
    const QpKey key = key_of(qp);
    if (const auto found = senders_.find(key); found != senders_.end() && found->second.gaps.empty())
      senders_.erase(found);
    if (const auto found = receivers_.find(key); found != receivers_.end() && found->second.receives.gaps.empty())
      receivers_.erase(found);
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
  struct Receiver {
    unsigned timer;
    Gaps receives;
  };

  static QpKey key_of(const Qp& qp) { return {qp.process->index, qp.id, qp.life.made.time}; }

  /// A stall is a send that took a whole timer, whose receive was posted after it and then stood unused.
  static Verdict stalls(const Context& context, const Qp& qp, const Gaps& sends, const Receiver& receiver) {
    const Qp& peer = *qp.peer;
    const Time timer = rnr_timer_ns(receiver.timer);
    std::vector<std::pair<const Gap*, const Gap*>> found;
    Time lost = 0;
    for (const Gap& send : sends.gaps) {
      const std::vector<Gap>& receives = receiver.receives.gaps;
      const auto receive =
          std::find_if(receives.begin(), receives.end(), [&](const Gap& gap) { return gap.message == send.message; });
      if (receive == receives.end() || send.lasted < timer - timer / 4 ||
          model::on_clock_of(qp, peer, receive->posted.time) <= send.posted.time)
        continue;
      found.emplace_back(&send, &*receive);
      lost += send.lasted;
    }
    if (found.empty()) return std::nullopt;
    const auto [send, receive] = found.front();
    return Finding{
        .rule = Rule::RnrStall,
        .symptom = fmt::format("{}{} on {} stalled, for {} in all", sends.gaps.size() == kGapsKept ? "at least " : "",
                               count_text(found.size(), "send"), qp_text(qp), base::duration_text(lost)),
        .reason = fmt::format("the peer ran out of receives, and each retry waited {} because its min_rnr_timer is {}",
                              base::duration_text(timer), receiver.timer),
        .cause = fmt::format("a message that finds no receive is sent again only after the min_rnr_timer of {}{}",
                             qp_text(peer, qp), receiver.timer == 0 ? ", and 0 stands for the longest wait" : ""),
        .evidence = {fmt::format("message {} was posted at {}, and its receive only {}", uint64_t{send->message} + 1,
                                 context.when(send->posted.time),
                                 context.when_and_where(*peer.process, receive->posted))},
        .fix = fmt::format("at the peer, keep as many receives posted as the sender has in flight, and set "
                           "min_rnr_timer to {} ({}) with ibv_modify_qp{}",
                           kUsualTimer, base::duration_text(rnr_timer_ns(kUsualTimer)),
                           setting_text(*peer.process, receive->posted.site, Setting::RnrTimer)),
        .values = {{"min_rnr_timer", receiver.timer}},
        .likely = !model::share_a_clock(*qp.process, *peer.process),
        // Many programs lose one race at the start of a connection.
        .severity = found.size() > 1 ? Severity::Warning : Severity::Note,
        .process = qp.process,
        .at = send->posted,
        .count = found.size(),
        .culprits = Processes{peer.process},
        .noticed = send->posted.time};
  }

  std::map<QpKey, Gaps> senders_;
  std::map<QpKey, Receiver> receivers_;  // Those with a slow timer.
};

}  // namespace

std::unique_ptr<Check> rnr_stalls() { return std::make_unique<RnrStalls>(); }

}  // namespace rdmatrace::rules
