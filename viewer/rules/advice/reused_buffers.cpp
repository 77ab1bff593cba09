// Advice: a buffer that is posted again while an earlier request for it is still outstanding.
#include <algorithm>

#include "tracer/api/requests.hpp"
#include "viewer/rules/advice/advice.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kRequestsCompared = 4;

enum class Use { None, SentFrom, WrittenTo };

Use use_of(const Work& work) {
  const read::Request& request = work.request;
  if (work.sges().size() != 1 || request.length == 0) return Use::None;
  if (work.is_receive || request.opcode == IBV_WR_RDMA_READ) return Use::WrittenTo;
  const bool is_send = format::is_message(request.opcode) && !format::has_remote_buffer(request.opcode);
  return is_send && (request.send_flags & IBV_SEND_INLINE) == 0 ? Use::SentFrom : Use::None;
}

class ReusedBuffers : public Advice {
 public:
  void before_post(const Qp& qp, const Work& work) override {
    const Use use = use_of(work);
    if (use == Use::None || work.posted.time <= qp.process->traffic_whole_from) return;
    const auto pending = (work.is_receive ? qp.receives : qp.sends).pending.items();
    const read::Sge& ours = work.sges().front();
    for (const Work& earlier : pending.last(std::min(pending.size(), kRequestsCompared))) {
      if (!earlier.is_signalled || use_of(earlier) != use || earlier.posted.time <= qp.process->traffic_whole_from)
        continue;
      const read::Sge& theirs = earlier.sges().front();
      if (ours.addr >= theirs.addr + theirs.length || theirs.addr >= ours.addr + ours.length) continue;
      const Rule rule = use == Use::SentFrom ? Rule::SendBufferReused : Rule::ReceiveBufferShared;
      if (is_first(rule, *qp.process, work.posted)) advise(*qp.process, work.posted, shared(rule, qp, work, earlier));
      return;
    }
  }

 private:
  static Finding shared(Rule rule, const Qp& qp, const Work& work, const Work& earlier) {
    const read::Sge& sge = work.sges().front();
    const bool sends = rule == Rule::SendBufferReused;
    const char* noun = sends ? "send" : work.is_receive ? "receive" : "read";
    return {
        .rule = rule,
        .reason = fmt::format("two outstanding {}s on {} name the same buffer", noun, qp_text(qp)),
        .cause = fmt::format("{} was posted with the {} at {}, before the completion of {} had been polled",
                             work_text(work), bytes_text(sge.length), hex_text(sge.addr), work_text(earlier)),
        .evidence = {sends
                         ? "the device may read a buffer at any time until its send completes, so new contents can go "
                           "out in the earlier message"
                         : "the later data can overwrite the earlier before the program has read it"},
        .fix = fmt::format("give each outstanding {} its own buffer{}; if the contents do not matter, as in a "
                           "benchmark, nothing needs doing",
                           noun, sends ? ", or send inline" : "")};
  }
};

}  // namespace

std::unique_ptr<Check> reused_buffers() { return std::make_unique<ReusedBuffers>(); }

}  // namespace rdmatrace::rules
