#include "viewer/views/pack/needs.hpp"

#include "viewer/rules/hangs/timing.hpp"
#include "viewer/views/verdict.hpp"

namespace rdmatrace::pack {

Needs::Needs(const read::Trace& trace, symbols::Symbolizer& symbolizer) {
  rules::Diagnoser diagnoser;
  rules::Timing timing;
  model::LoadOptions options = diagnoser.watching({});
  timing.attach(options.observers);
  const model::Job job(std::array{&trace}, options);
  for (const rules::Finding& finding : diagnoser.diagnose(job, symbolizer).findings) {
    if (!views::bears_on_verdict(finding)) continue;
    verdict.emplace(finding.rule, finding.severity, finding.likely, finding.at.site);
    finding_times.insert({finding.at.time, finding.noticed});
  }
  const model::Process& process = job.processes().front();
  pace = stats::pace_text(timing.pauses().pace(process));
  for (const auto& qp : process.qps) {
    for (const model::Flow& flow : qp->flows) last_uses.insert(flow.last.posted.time);
    if (!process.rank()) last_uses.insert(std::max(qp->sends.last_post.time, qp->receives.last_success));
    if (qp->failure || qp->counts.signalled <= qp->counts.sends_done) continue;
    const model::Work* awaited = qp->sends.oldest_awaited();
    if (awaited != nullptr) awaited_sends.insert(awaited->posted.time);
    if (awaited == nullptr || awaited->posted.time <= process.unrecorded_until) timed_by_history.insert(qp->id);
  }
}

}  // namespace rdmatrace::pack
