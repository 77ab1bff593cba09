#include "tracer/config/inventory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <unordered_map>

#include "tracer/config/liveness.hpp"
#include "tracer/config/store.hpp"
#include "tracer/format/layout.hpp"

namespace rdmatrace::config {
namespace {

/// How many runs that seem settled each process lists again, in case something else has changed them.
constexpr size_t kSpotChecks = 8;

bool has_ended_well(const format::FileHeader& header) {
  if (header.wait.present != 0) return header.wait.status == 0;
  return header.ending.kind == format::EndKind::Exec ||
         (header.ending.kind == format::EndKind::Exit && header.ending.status == 0);
}

/// Calls visit(item) for each item, beginning at a random one, until it returns false. Where one process cannot visit
/// them all, many processes together do.
template <class Item, class Visit>
void from_random_start(std::vector<Item>& items, const Visit& visit) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const auto start = static_cast<size_t>(now.tv_nsec);
  for (size_t i = 0; i < items.size() && visit(items[(start + i) % items.size()]); ++i) {
  }
}

void list_run(int folder, StoredRun& run) {
  std::unordered_map<std::string_view, const StoredTrace*> known;
  for (const StoredTrace& trace : run.traces) known.emplace(trace.name, &trace);
  std::vector<StoredTrace> traces;
  for (std::string& name : folder >= 0 ? names_in(folder) : std::vector<std::string>()) {
    if (!name.ends_with(format::kSuffix)) continue;
    const auto found = known.find(name);
    traces.push_back(found != known.end() ? *found->second : StoredTrace{std::move(name)});
  }
  run.traces = std::move(traces);
  run.is_listed = true;
}

bool is_unread(const StoredTrace& trace) { return trace.state == TraceState::Unread; }
/// A file that seems foreign may be a trace whose header is just being written.
bool is_unsettled(const StoredTrace& trace) { return !trace.is_finished(); }

/// Lists the run, and reads the traces that are `wanted`. Each uses up one of `steps`.
void update_run(int home, StoredRun& run, bool (*wanted)(const StoredTrace&), size_t& steps) {
  const int folder = open_own_folder(home, run.name.c_str());
  --steps;
  list_run(folder, run);
  from_random_start(run.traces, [&](StoredTrace& trace) {
    if (steps == 0) return false;
    if (!wanted(trace)) return true;
    --steps;
    read_trace(folder, trace);
    return true;
  });
  if (folder >= 0) close(folder);
}

}  // namespace

std::vector<StoredRun> find_runs(int home) {
  std::vector<std::string> names = names_in(home);
  std::vector<StoredRun> runs;
  runs.reserve(names.size());
  for (std::string& name : names) {
    if (!name.starts_with('.')) runs.push_back({std::move(name), {}});
  }
  return runs;
}

void update_runs(int home, std::vector<StoredRun>& runs, size_t steps) {
  const auto is_new = [](const StoredRun& run) { return !run.is_listed || std::ranges::any_of(run.traces, is_unread); };
  std::vector<StoredRun*> unsettled;
  std::vector<StoredRun*> settled;
  for (StoredRun& run : runs) {
    if (!run.is_listed && run.traces.empty()) continue;
    (run.traces.empty() || std::ranges::any_of(run.traces, is_unsettled) ? unsettled : settled).push_back(&run);
  }
  for (StoredRun& run : runs) {
    if (steps != 0 && is_new(run)) update_run(home, run, is_unread, steps);
  }
  const auto update_some = [&](std::vector<StoredRun*>& some) {
    from_random_start(some, [&](StoredRun* run) {
      if (steps != 0) update_run(home, *run, is_unsettled, steps);
      return steps != 0;
    });
  };
  update_some(unsettled);
  steps = std::min(steps, kSpotChecks);
  update_some(settled);
}

void update_run(int home, StoredRun& run, size_t steps) { update_run(home, run, is_unsettled, steps); }

void read_trace(int folder, StoredTrace& trace) {
  trace.bytes = 0;
  const int fd = openat(folder, trace.name.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  trace.state = fd < 0 && errno == ENOENT ? TraceState::Gone : TraceState::Foreign;
  if (fd < 0) return;
  struct stat file {};
  format::FileHeader header{};
  if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == geteuid() &&
      read(fd, &header, sizeof header) == sizeof header && header.magic == format::kMagic &&
      header.version <= format::kVersion) {
    trace.state = is_running(header, fd)                      ? TraceState::Live
                  : !has_ended_well(header)                   ? TraceState::EndedBadly
                  : (header.flags & format::kHadFailure) != 0 ? TraceState::HadFailure
                                                              : TraceState::Healthy;
    trace.bytes = file.st_size;
    trace.written_ns = file.st_mtim.tv_sec * 1'000'000'000 + file.st_mtim.tv_nsec;
  }
  close(fd);
}

}  // namespace rdmatrace::config
