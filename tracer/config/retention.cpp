#include "tracer/config/retention.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "tracer/config/inventory.hpp"
#include "tracer/config/store.hpp"

namespace rdmatrace::config {
namespace {

// What one starting process does at most. A step takes about 10 microseconds, and a removal about 100.
constexpr size_t kQuickSteps = 200;
constexpr size_t kQuickRemovals = 32;

struct Candidate {
  // The order of removal.
  bool is_run_live;
  bool has_failed;
  int64_t written_ns;
  StoredRun* run;

  StoredTrace* trace;
};

uint64_t above(uint64_t value, uint64_t limit) { return value > limit ? value - limit : 0; }

/// The finished traces in the order in which they should go. Those of a finished run go together.
std::vector<Candidate> candidates_in(std::vector<StoredRun>& runs) {
  std::vector<Candidate> candidates;
  candidates.reserve(runs.size());
  for (StoredRun& run : runs) {
    Candidate whole = {false, false, 0, &run, nullptr};
    for (const StoredTrace& trace : run.traces) {
      // A trace that has not been read yet may be live.
      whole.is_run_live = whole.is_run_live || trace.state == TraceState::Live || trace.state == TraceState::Unread;
      whole.has_failed = whole.has_failed || trace.state == TraceState::Failed;
      whole.written_ns = std::max(whole.written_ns, trace.written_ns);
    }
    for (StoredTrace& trace : run.traces) {
      whole.trace = &trace;
      const Candidate alone = {true, trace.state == TraceState::Failed, trace.written_ns, &run, &trace};
      if (trace.is_finished()) candidates.push_back(whole.is_run_live ? alone : whole);
    }
  }
  const auto order = [](const Candidate& c) { return std::tie(c.is_run_live, c.has_failed, c.written_ns, c.run); };
  std::sort(candidates.begin(), candidates.end(), [&](const auto& a, const auto& b) { return order(a) < order(b); });
  return candidates;
}

/// Returns whether the trace is gone, which another process may have seen to.
bool remove_trace(int home, const StoredRun& run, StoredTrace& trace) {
  const int folder = open_own_folder(home, run.name.c_str());
  if (folder < 0 && errno == ENOENT) trace = {trace.name, 0, 0, TraceState::Gone};
  if (folder >= 0) {
    read_trace(folder, trace);
    if (trace.is_finished() && unlinkat(folder, trace.name.c_str(), 0) == 0)
      trace = {trace.name, 0, 0, TraceState::Gone};
    close(folder);
    unlinkat(home, run.name.c_str(), AT_REMOVEDIR);
  }
  return trace.state == TraceState::Gone;
}

std::vector<Removal> remove_excess(int home, std::vector<StoredRun>& runs, const Retention& retention, size_t most) {
  uint64_t all_bytes = 0;
  uint64_t finished_bytes = 0;
  for (const StoredRun& run : runs) {
    for (const StoredTrace& trace : run.traces) {
      all_bytes += trace.bytes;
      finished_bytes += trace.is_finished() ? trace.bytes : 0;
    }
  }
  uint64_t excess = std::max(above(all_bytes, retention.budget), above(retention.min_free, free_bytes(home)));
  std::vector<Removal> removals;
  if (excess == 0) return removals;
  for (const Candidate& candidate : candidates_in(runs)) {
    const bool is_run_begun = !removals.empty() && removals.back().run == candidate.run->name;
    const bool is_enough = candidate.is_run_live ? finished_bytes <= retention.budget || retention.budget == 0
                                                 : excess == 0 && !is_run_begun;
    if (is_enough || most-- == 0) break;
    const uint64_t bytes = candidate.trace->bytes;
    if (!retention.dry_run && !remove_trace(home, *candidate.run, *candidate.trace)) continue;
    if (!is_run_begun) removals.push_back({candidate.run->name, 0, 0});
    ++removals.back().traces;
    removals.back().bytes += bytes;
    excess -= std::min(excess, bytes);
    finished_bytes -= bytes;
  }
  return removals;
}

}  // namespace

std::vector<Removal> prune(int home, const Retention& retention) {
  std::vector<StoredRun> runs = find_runs(home);
  update_runs(home, runs, SIZE_MAX);
  std::vector<Removal> removals = remove_excess(home, runs, retention, SIZE_MAX);
  if (retention.dry_run) return removals;
  std::erase_if(runs, [](const StoredRun& run) {
    return std::ranges::all_of(run.traces, [](const StoredTrace& trace) { return trace.state == TraceState::Gone; });
  });
  std::vector<StoredRun> none;
  FolderIndex(home, none).save(runs);
  return removals;
}

void prune_quickly(int home, const Retention& retention, const std::string& own_run) {
  std::vector<StoredRun> runs = find_runs(home);
  FolderIndex index(home, runs);
  update_runs(home, runs, kQuickSteps);
  remove_excess(home, runs, retention, kQuickRemovals);
  for (StoredRun& run : runs) run.is_listed = run.is_listed && run.name != own_run;
  index.save(runs);
}

}  // namespace rdmatrace::config
