// Groups the ranks that a launcher started together. One folder may hold several runs of the same job.
#include <algorithm>
#include <set>

#include "viewer/model/job.hpp"

namespace rdmatrace::model {
namespace {

constexpr int kLargestJob = 1 << 20;

/// The latest launch of a job, while ranks are added in the order in which they started.
struct OpenLaunch {
  size_t index = 0;
  std::map<int, const Process*> by_rank;
  std::map<std::string, int> restarts;  // By host.
};

LaunchName name_shared_by(std::span<const Process* const> processes) {
  const read::ProcessInfo& first = processes.front()->info();
  LaunchName name = {first.slurm_job.empty() ? first.job : first.slurm_job, first.step, 1, first.requeues != 0};
  for (const Process* process : processes) {
    // mpirun starts a step only for the other nodes, and a script may start one for each node.
    if (process->info().step != name.step) name.step.reset();
    name.attempt = std::max(name.attempt, int64_t{1} + process->info().requeues + process->info().restarts);
  }
  return name;
}

}  // namespace

void Job::find_launches() {
  std::vector<Process*> ranks;
  for (Process& process : processes_) {
    if (process.rank()) ranks.push_back(&process);
  }
  const auto start = [&](const Process* process) { return common_time(*process, process->trace->start()); };
  std::stable_sort(ranks.begin(), ranks.end(), [&](const Process* a, const Process* b) { return start(a) < start(b); });

  std::map<std::tuple<std::string, std::optional<int>, int>, OpenLaunch> open;
  for (Process* process : ranks) {
    const read::ProcessInfo& info = process->trace->process();
    const auto [entry, is_first] = open.try_emplace({info.job, info.world_size, info.requeues});
    OpenLaunch& launch = entry->second;
    const auto same_rank = launch.by_rank.find(info.rank.value_or(0));
    const Process* earlier = same_rank != launch.by_rank.end() ? same_rank->second : nullptr;
    // A rank's child, or the program that it ran, inherits its number, and is no new run.
    const bool is_relative = earlier != nullptr && share_a_clock(*earlier, *process) &&
                             (earlier->trace->process().pid == info.pid || earlier->trace->process().pid == info.ppid);
    const bool is_new_run = earlier != nullptr && !is_relative &&
                            common_time(*earlier, earlier->known_until().value_or(earlier->last_seen)) < start(process);
    const bool is_restart = launch.restarts.try_emplace(info.host, info.restarts).first->second < info.restarts;
    if (is_first || is_new_run || is_restart) {
      launch = {launches_.size(), {}, {{info.host, info.restarts}}};
      launches_.emplace_back();
    }
    launch.by_rank.try_emplace(info.rank.value_or(0), process);
    launches_[launch.index].push_back(process);
    process->launch = launch.index;
  }
}

void Job::name_launches() {
  std::vector<LaunchName> names;
  std::map<std::string, int64_t> last_attempts;  // By job.
  for (const std::vector<const Process*>& ranks : launches_) {
    const LaunchName& name = names.emplace_back(name_shared_by(ranks));
    last_attempts[name.job] = std::max(last_attempts[name.job], name.attempt);
  }
  for (Process& process : processes_) {
    const Process* alone = &process;
    LaunchName& name = process.launch_name = process.launch ? names[*process.launch] : name_shared_by({&alone, 1});
    name.was_repeated = name.attempt < last_attempts[name.job];
  }
}

void Job::find_missing_ranks() {
  const auto is_stub = [](const Process* rank) { return rank->trace->has(format::kStub); };
  const bool only_stubs =
      std::ranges::all_of(launches_, [&](const auto& ranks) { return std::ranges::all_of(ranks, is_stub); });
  for (const std::vector<const Process*>& ranks : launches_) {
    std::vector<int>& missing = missing_by_launch_.emplace_back();
    // Where srun starts a launcher on each node, a stub has the number of that task, and not of one of its workers.
    if (!only_stubs && std::ranges::all_of(ranks, is_stub)) continue;
    std::set<int> present;
    for (const Process* rank : ranks) present.insert(rank->rank().value_or(0));
    const int size = std::min(std::max(ranks.front()->info().world_size.value_or(0), *present.rbegin()), kLargestJob);
    for (int rank = 0; rank < size; ++rank) {
      if (!present.contains(rank)) missing.push_back(rank);
    }
    missing_ranks_ = missing;
  }
}

const std::vector<int>& Job::missing_ranks(const Process& process) const {
  static const std::vector<int> none;
  return process.launch ? missing_by_launch_[*process.launch] : none;
}

}  // namespace rdmatrace::model
