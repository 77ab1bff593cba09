#include "viewer/views/pack/needs.hpp"

#include "viewer/views/verdict.hpp"

namespace rdmatrace::pack {

Needs::Needs(const read::Trace& trace, symbols::Symbolizer& symbolizer) {
  rules::Diagnoser diagnoser;
  const model::Job job(std::array{&trace}, diagnoser.watching({}));
  for (const rules::Finding& finding : diagnoser.diagnose(job, symbolizer).findings) {
    if (!views::bears_on_verdict(finding)) continue;
    verdict.emplace(finding.rule, finding.severity, finding.likely, finding.at.site);
    finding_times.insert({finding.at.time, finding.noticed});
  }
  const model::Process& process = job.processes().front();
  pace = stats::pace_text(diagnoser.pauses().pace(process)) + stats::text_of(diagnoser.pauses().slices(process)) +
         stats::text_of(diagnoser.latencies().of(process));
  pace.resize(pace.rfind('\n', trace.header().chunk_size - sizeof(format::ChunkHeader) - 1) + 1);
  // Only the peers know whether an unsignalled message arrived. One that did not soon brings its sender to a halt.
  constexpr size_t kLatestSenders = 8;
  std::set<read::Time> latest_posts;
  for (const auto& qp : process.qps) {
    if (qp->counts.messages != 0 && !qp->sends.pending.empty()) latest_posts.insert(qp->sends.last_message_time);
    if (latest_posts.size() > kLatestSenders) latest_posts.erase(latest_posts.begin());
  }
  awaited_sends = latest_posts;
  // A peer's send that seems stuck may have arrived only just now.
  read::Time latest_receive = 0;
  for (const auto& qp : process.qps) latest_receive = std::max(latest_receive, qp->receives.last_success);
  last_uses.insert(latest_receive);
  for (const auto& qp : process.qps) {
    for (const model::Flow& flow : qp->flows) last_uses.insert(flow.last.posted.time);
    if (!process.rank()) last_uses.insert(std::max(qp->sends.last_post.time, qp->receives.last_success));
    if (const model::Work* next = qp->receive_queue().oldest_awaited();
        next != nullptr && (qp->is_datagram() || qp->type == IBV_QPT_UC))
      next_receives.insert(next->posted.time);
    if (qp->failure || qp->counts.signalled <= qp->counts.sends_done) continue;
    const model::Work* awaited = qp->sends.oldest_awaited();
    if (awaited != nullptr) awaited_sends.insert(awaited->posted.time);
    if (awaited == nullptr || awaited->posted.time <= process.lost_until[model::kCalls])
      timed_by_history.insert(qp->id);
  }
}

}  // namespace rdmatrace::pack
