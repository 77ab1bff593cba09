// Advice: a buffer that is sent again while an earlier send of it is still under way.
#include <algorithm>

#include "tracer/api/requests.hpp"
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kSendsCompared = 4;

bool sends_from_buffer(const Work& work) {
  const read::Request& request = work.request;
  return !work.is_receive && format::is_message(request.opcode) && !format::has_remote_buffer(request.opcode) &&
         (request.send_flags & IBV_SEND_INLINE) == 0 && work.sges().size() == 1 && request.length != 0;
}

class ReusedBuffers : public Check {
 public:
  void before_post(const Qp& qp, const Work& work) override {
    if (done_with_ == qp.process || !sends_from_buffer(work) || work.posted.time <= qp.process->traffic_whole_from)
      return;
    const auto pending = qp.sends.pending.items();
    const read::Sge& ours = work.sges().front();
    for (const Work& earlier : pending.last(std::min(pending.size(), kSendsCompared))) {
      if (!earlier.is_signalled || !sends_from_buffer(earlier) || earlier.posted.time <= qp.process->traffic_whole_from)
        continue;
      const read::Sge& theirs = earlier.sges().front();
      if (ours.addr >= theirs.addr + theirs.length || theirs.addr >= ours.addr + ours.length) continue;
      found_.push_back(
          {.rule = Rule::SendBufferReused,
           .reason = fmt::format("two outstanding sends on {} name the same buffer", qp_text(qp)),
           .cause = fmt::format("{} was posted with the {} at {}, before the completion of {} had been polled",
                                work_text(work), bytes_text(ours.length), hex_text(ours.addr), work_text(earlier)),
           .evidence = {"the device may read a buffer at any time until its send completes, so new contents can go out "
                        "in the earlier message"},
           .fix = "give each outstanding send its own buffer, or send inline; if the contents never change, as in a "
                  "benchmark, nothing needs doing",
           .process = qp.process,
           .at = work.posted,
           .noticed = work.posted.time});
      done_with_ = qp.process;
      return;
    }
  }

  void report(const Context& /*context*/, Findings& findings) override {
    findings.insert(findings.end(), found_.begin(), found_.end());
  }

 private:
  Findings found_;  // One for each process.
  const Process* done_with_ = nullptr;
};

}  // namespace

std::unique_ptr<Check> reused_buffers() { return std::make_unique<ReusedBuffers>(); }

}  // namespace rdmatrace::rules
