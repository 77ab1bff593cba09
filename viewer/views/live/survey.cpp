#include "viewer/views/live/survey.hpp"

#include <algorithm>

#include "tracer/api/constants.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/rules/hangs/waiting.hpp"
#include "viewer/views/summary/names.hpp"

namespace rdmatrace::live {
namespace {

/// Some thousands of requests: enough to see what is outstanding, and what kinds a QP posts.
constexpr size_t kChunksOfHealthyTraffic = 8;

size_t chunks_to_read(const read::Trace& trace) {
  const auto& failed = trace.header().failed_completions;
  const bool has_failed = std::any_of(failed.begin(), failed.end(), [](const auto& each) { return each.count != 0; });
  // Version 1 has no totals of destroyed QPs but in its records.
  return has_failed || trace.header().version == 1 ? SIZE_MAX : kChunksOfHealthyTraffic;
}

Connection connection_of(const model::Qp& qp) {
  const int state = qp.failure != nullptr ? IBV_QPS_ERR : qp.state;
  Connection connection = {qp.qp_num,
                           summary::brief(describe::constant_name(api::kQpType, qp.type)),
                           summary::brief(describe::constant_name(api::kQpState, state)),
                           summary::peer_text(qp),
                           model::mtu_bytes(qp.path_mtu.value_or(0)),
                           qp.mix,
                           qp.is_hidden};
  if (qp.peer != nullptr) {
    connection.peer_trace = qp.peer->process->trace->name();
    connection.peer_qp = qp.peer->id;
  }
  return connection;
}

Health health_of(const model::Process& process) {
  const read::Trace& trace = *process.trace;
  Health health;
  health.state = rules::state_of(process);
  health.last_progress = std::max(process.last_progress, process.history.last());
  health.hides_traffic = process.hides_traffic || !process.sees_traffic;
  health.traffic = trace.header().version == 1 ? process.history.total() : model::Traffic::from(trace.traffic());
  for (const auto& qp : process.qps) {
    if (!qp->life.ended) health.connections[qp->id] = connection_of(*qp);
  }
  return health;
}

}  // namespace

Survey survey(read::TraceSet& set, const rules::DiagnoseOptions& options) {
  Survey all;
  if (set.traces().empty()) return all;
  set.skip_old_traffic(chunks_to_read);
  rules::Diagnoser diagnoser;
  const model::Job job(set.traces(), diagnoser.watching({}));
  for (const model::Process& process : job.processes()) all[process.trace->name()] = health_of(process);
  symbols::Symbolizer symbolizer;
  for (const rules::Finding& finding : diagnoser.diagnose(job, symbolizer, options).findings) {
    const rules::Processes culprits = finding.culprits.value_or(rules::Processes{});
    std::set<const model::Process*> involved = {finding.process};
    for (const rules::Processes* some : {&culprits, &finding.sufferers, &finding.likewise})
      involved.insert(some->begin(), some->end());
    for (const model::Process* process : involved) all[process->trace->name()].verdict.add(finding);
    if (finding.severity == rules::Severity::Note) continue;
    for (const model::Process* process : culprits) all[process->trace->name()].is_culprit = true;
  }
  return all;
}

}  // namespace rdmatrace::live
