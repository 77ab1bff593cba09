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

/// Traces that go together: those of a finished run, or a single one.
struct Candidate {
  int gravity = 0;
  int64_t written_ns = 0;
  uint64_t bytes = 0;
  StoredRun* run = nullptr;
  std::string only_trace = {};

  void add(const StoredTrace& trace) {
    gravity = std::max(gravity, gravity_of(trace));
    written_ns = std::max(written_ns, trace.written_ns);
    bytes += trace.bytes;
  }
  static int gravity_of(const StoredTrace& trace) {
    return trace.state == TraceState::EndedBadly ? 2 : trace.state == TraceState::HadFailure ? 1 : 0;
  }
};

uint64_t above(uint64_t value, uint64_t limit) { return value > limit ? value - limit : 0; }

/// A trace that has not been read yet may be live.
bool may_be_running(const StoredRun& run) {
  return std::ranges::any_of(run.traces, [](const StoredTrace& trace) {
    return trace.state == TraceState::Live || trace.state == TraceState::Unread;
  });
}

/// The run's folder may not exist yet, so its mark is a lock on a byte of `home`, which the name chooses.
struct flock mark_of(const std::string& run, short type) {
  uint64_t hash = 0;  // Not std::hash, since the preload and the viewer may have different C++ runtimes.
  for (const unsigned char c : run) hash = hash * 131 + c;
  return {
      .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(hash % INT64_MAX), .l_len = 1, .l_pid = 0};
}

bool is_marked_running(int home, const StoredRun& run) {
  struct flock mark = mark_of(run.name, F_WRLCK);
  return fcntl(home, F_OFD_GETLK, &mark) == 0 && mark.l_type != F_UNLCK;
}

/// Puts them in the order of removal. With `spare_latest`, it takes out the latest that ended badly and the latest that
/// had a failure: healthy programs have failures too, and must not displace a crash.
void arrange(std::vector<Candidate>& candidates, bool spare_latest) {
  std::ranges::sort(candidates, {}, [](const Candidate& each) { return std::tie(each.gravity, each.written_ns); });
  for (int gravity = 2; spare_latest && gravity > 0; --gravity) {
    const auto after = std::ranges::upper_bound(candidates, gravity, {}, &Candidate::gravity);
    if (after != candidates.begin() && after[-1].gravity == gravity) candidates.erase(after - 1);
  }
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

/// How many of the `removable` bytes must go, beside `kept` that may not. Nothing goes for a limit that is out of
/// reach.
uint64_t excess_of(int home, const Retention& retention, uint64_t removable, uint64_t kept) {
  if (retention.removes_all) return removable;
  // Where the budget cannot be met, the rest is held to it by itself, so that the folder still cannot grow for ever.
  const uint64_t over_budget = above(removable + (kept <= retention.budget ? kept : 0), retention.budget);
  const uint64_t lacking = above(retention.min_free, free_bytes(home));
  return std::max(over_budget, lacking <= removable ? lacking : 0);
}

/// Removes candidates in their order until `excess` bytes are gone. Each trace uses up one of `most`.
std::vector<Removal> remove_first(int home, const std::vector<Candidate>& candidates, uint64_t excess, bool dry_run,
                                  size_t& most) {
  std::vector<Removal> removals;
  for (const Candidate& candidate : candidates) {
    if (excess == 0 || most == 0) break;
    StoredRun& run = *candidate.run;
    if (candidate.only_trace.empty()) {
      // A process may have joined the run since it was listed.
      update_run(home, run, kQuickSteps);
      if (may_be_running(run) || is_marked_running(home, run)) continue;
      // If this process cannot remove them all, what is left is what explains a failure.
      std::ranges::stable_sort(run.traces, {}, Candidate::gravity_of);
    }
    Removal removal = {run.name, 0, 0};
    for (StoredTrace& trace : run.traces) {
      if (!trace.is_finished() || (!candidate.only_trace.empty() && trace.name != candidate.only_trace)) continue;
      if (most == 0) break;
      --most;
      const uint64_t bytes = trace.bytes;
      if (!dry_run && !remove_trace(home, run, trace)) continue;
      ++removal.traces;
      removal.bytes += bytes;
    }
    excess = above(excess, removal.bytes);
    if (removal.traces != 0) removals.push_back(std::move(removal));
  }
  return removals;
}

uint64_t bytes_of(const std::vector<Candidate>& candidates) {
  uint64_t bytes = 0;
  for (const Candidate& candidate : candidates) bytes += candidate.bytes;
  return bytes;
}

std::vector<Removal> remove_old_runs(int home, std::vector<StoredRun>& runs, const Retention& retention,
                                     std::string_view own_run, size_t& most) {
  std::vector<Candidate> candidates;
  uint64_t all_bytes = 0;
  for (StoredRun& run : runs) {
    Candidate whole = {.run = &run};
    for (const StoredTrace& trace : run.traces) whole.add(trace);
    all_bytes += whole.bytes;
    if (whole.bytes != 0 && run.name != own_run && !may_be_running(run)) candidates.push_back(std::move(whole));
  }
  arrange(candidates, !retention.removes_all);
  const uint64_t removable = bytes_of(candidates);
  return remove_first(home, candidates, excess_of(home, retention, removable, all_bytes - removable), retention.dry_run,
                      most);
}

void remove_old_traces(int home, StoredRun& run, const Retention& retention, size_t& most) {
  std::vector<Candidate> candidates;
  for (const StoredTrace& trace : run.traces) {
    if (trace.is_finished()) candidates.emplace_back(Candidate{.run = &run, .only_trace = trace.name}).add(trace);
  }
  const uint64_t excess = above(bytes_of(candidates), retention.budget);
  if (excess == 0) return;
  arrange(candidates, true);
  remove_first(home, candidates, excess, false, most);
}

}  // namespace

void mark_running(int home, const std::string& run) {
  struct flock mark = mark_of(run, F_RDLCK);
  fcntl(home, F_OFD_SETLK, &mark);
}

std::vector<Removal> prune(int home, const Retention& retention) {
  std::vector<StoredRun> runs = find_runs(home);
  update_runs(home, runs, SIZE_MAX);
  size_t most = SIZE_MAX;
  std::vector<Removal> removals = remove_old_runs(home, runs, retention, "", most);
  if (retention.dry_run) return removals;
  std::erase_if(runs, [](const StoredRun& run) {
    return std::ranges::all_of(run.traces, [](const StoredTrace& trace) { return trace.state == TraceState::Gone; });
  });
  std::vector<StoredRun> none;
  FolderIndex(home, none).save(runs);
  return removals;
}

void prune_quickly(int home, const Retention& retention, const std::string& own_run, bool is_rank) {
  std::vector<StoredRun> runs = find_runs(home);
  FolderIndex index(home, runs);
  update_runs(home, runs, kQuickSteps);
  size_t most = kQuickRemovals;
  remove_old_runs(home, runs, retention, own_run, most);
  if (const auto own = std::ranges::find(runs, own_run, &StoredRun::name); own != runs.end()) {
    if (!is_rank) remove_old_traces(home, *own, retention, most);
    own->is_listed = false;
  }
  index.save(runs);
}

}  // namespace rdmatrace::config
