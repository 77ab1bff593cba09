// Groups the ranks that a launcher started together. One folder may hold several runs of the same job.
#include <algorithm>
#include <set>

#include "viewer/model/job.hpp"

namespace rdmatrace::model {
namespace {

constexpr int kLargestJob = 1 << 20;
constexpr Time kLaunchersReaction = 3 * read::kSecond;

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

bool has_queues(const Process& process) {
  return !process.qps.empty() || process.forgotten_qps != 0 || !process.knows(kAllQueues);
}

/// A program that a rank or its wrapper script runs, such as ibv_devinfo, inherits the rank's number.
bool is_helper_of(const Process& process, const Process& rank) {
  const Time start = process.trace->start();
  if (process.trace->has(format::kStub)) return false;
  if (start <= rank.trace->start()) return process.fate() == Fate::Finished && process.info().ppid == rank.info().ppid;
  // One whose failure the job did not outlive was a part of it.
  const Time outlived = process.ended_badly() ? process.end_time() + kLaunchersReaction : start;
  return outlived < rank.known_until().value_or(rank.last_seen);
}

}  // namespace

void Job::find_launches() {
  std::vector<Process*> ranks;
  std::multimap<std::tuple<std::string_view, std::string_view, int>, const Process*> with_queues;
  const auto place_of = [](const Process& rank) {
    return std::tuple<std::string_view, std::string_view, int>(rank.info().job, rank.info().host,
                                                               rank.rank().value_or(0));
  };
  for (const Process& process : processes_) {
    if (process.rank() && has_queues(process)) with_queues.emplace(place_of(process), &process);
  }
  for (Process& process : processes_) {
    const auto [first, last] = with_queues.equal_range(place_of(process));
    const auto is_its_rank = [&](const auto& entry) { return is_helper_of(process, *entry.second); };
    if (process.rank() && (has_queues(process) || std::none_of(first, last, is_its_rank))) ranks.push_back(&process);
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
  const auto only_stubs = [&](const auto& ranks) { return std::ranges::all_of(ranks, is_stub); };
  const auto only_probed = [](const Process* rank) { return rank->fate() == Fate::Finished && !has_queues(*rank); };
  const bool has_real_ranks = !std::ranges::all_of(launches_, only_stubs);
  const Process* latest = nullptr;
  for (const std::vector<const Process*>& ranks : launches_) {
    Roster& roster = rosters_.emplace_back();
    // Where srun starts a launcher on each node, a stub has the number of that task, and not of one of its workers.
    if (has_real_ranks && only_stubs(ranks)) continue;
    // A script may run one more program in only some ranks.
    if (launches_.size() > 1 && std::ranges::all_of(ranks, only_probed)) continue;
    latest = ranks.front();
    for (const Process* rank : ranks) roster.traced.insert(std::clamp(rank->rank().value_or(0), 0, kLargestJob - 1));
    roster.size = std::clamp(latest->info().world_size.value_or(0), *roster.traced.rbegin() + 1, kLargestJob);
  }
  if (latest != nullptr) missing_ranks_ = missing_ranks(*latest);
}

size_t Job::missing_count(const Process& process) const {
  return process.launch ? rosters_[*process.launch].size - rosters_[*process.launch].traced.size() : 0;
}

std::vector<int> Job::missing_ranks(const Process& process) const {
  std::vector<int> missing;
  for (int rank = 0; process.launch && rank < rosters_[*process.launch].size; ++rank) {
    if (!rosters_[*process.launch].traced.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

}  // namespace rdmatrace::model
