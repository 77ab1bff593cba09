// All the traced processes, with their QPs joined.
#pragma once

#include <functional>
#include <set>

#include "viewer/model/observer.hpp"

namespace rdmatrace::model {

struct LoadOptions {
  Time since = 0;  // Failures outside these are left out, and so is all that came after `until`.
  Time until = read::kEndOfTime;
  Observers observers = {};
  std::function<void(uint64_t)> progress = {};  // Is given the bytes read so far.
  bool only_for_verdict = false;  // If so, a very large job may leave out the QPs that no fault can be about.
};

/// How much of the past each process keeps, so that any number of them fit in memory.
struct Allowance {
  size_t dead_objects;  // Of each kind.
  size_t pending;       // Requests per queue, once its process has been read.
  size_t flows;         // Per QP.
  size_t spans;         // Of history, for the process and again for its QPs together.
};

class Job {
 public:
  Job(std::span<const read::Trace* const> traces, const LoadOptions& options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// In the order of the traces.
  [[nodiscard]] const std::deque<Process>& processes() const { return processes_; }
  [[nodiscard]] Time start() const { return start_; }
  [[nodiscard]] Time since() const { return since_; }
  [[nodiscard]] Time until() const { return until_; }
  [[nodiscard]] bool has_window() const { return since_ != 0 || until_ != read::kEndOfTime; }

  /// The traced QP that `sender` would reach at `time` by that path and number, or null.
  [[nodiscard]] const Qp* qp_at(const Qp& sender, const Path& path, uint32_t qp_num, Time time) const;

  /// The ranks that were started together, for each run of each job.
  [[nodiscard]] const std::vector<std::vector<const Process*>>& launches() const { return launches_; }
  [[nodiscard]] const LaunchName& launch_name(size_t launch) const { return launches_[launch].front()->launch_name; }

  /// The ranks of one launch belong together, and so do processes whose QPs are paired.
  [[nodiscard]] const std::vector<std::vector<const Process*>>& groups() const { return groups_; }

  /// The ranks that were started with that process, and that have no trace here.
  [[nodiscard]] std::vector<int> missing_ranks(const Process& process) const;
  [[nodiscard]] size_t missing_count(const Process& process) const;
  /// Those of the latest launch.
  [[nodiscard]] const std::vector<int>& missing_ranks() const { return missing_ranks_; }
  /// The hosts that were asked for their traces, and gave no answer.
  [[nodiscard]] const read::Hosts& silent_hosts() const { return silent_hosts_; }

  /// A time of `process`, on a clock that all processes share. Where a host's clock is evidently off, it is corrected
  /// by an estimate, so an order across hosts is never certain.
  [[nodiscard]] Time common_time(const Process& process, Time time) const {
    return std::clamp<Time>(time + clock_offsets_[process.index], 0, read::kEndOfTime);
  }

 private:
  struct Roster {
    int size = 0;
    std::set<int> traced;
  };

  void align_clocks();
  void index_addresses();
  void join_peers();
  void find_launches();
  void name_launches();
  void find_missing_ranks();
  void join_ids();
  void join_connections();
  void find_parents();
  void find_successors();
  void find_groups();

  std::deque<Process> processes_;
  Time start_ = read::kEndOfTime;
  Time since_;
  Time until_;
  read::Hosts silent_hosts_;
  std::vector<std::vector<const Process*>> launches_;
  std::vector<std::vector<const Process*>> groups_;
  std::vector<Roster> rosters_;  // By launch.
  std::vector<int> missing_ranks_;
  std::vector<Time> clock_offsets_;                   // By process.
  std::vector<std::pair<uint64_t, Qp*>> by_address_;  // By key_of, and then in order of making.
};

/// A GID or a LID as a number, and that with a QP number. They are hashes, so a match is only a candidate.
uint64_t address_of(const Path& path);
std::vector<uint64_t> addresses_of(const Process& process);
constexpr uint64_t key_of(uint32_t qp_num, uint64_t address) { return address * 31 + qp_num; }

/// Whether `path` leads to the port of `qp`. Unknown if the port's addresses were not recorded.
std::optional<bool> leads_to(const Path& path, const Qp& qp);

/// Whether `peer` is connected to `qp`'s number and address.
bool points_back(const Qp& peer, const Qp& qp);
/// Whether `receiver` expects the PSN that `sender` starts with.
bool psns_agree(const Qp& sender, const Qp& receiver);

/// Hosts' clocks differ by less than this, unless one is wrong. So does an estimate, unless a process was held up.
inline constexpr Time kUsualClockError = read::kSecond;

/// A time of `other`'s process, on the clock of `qp`'s. Between hosts it is an estimate, from a message that both
/// saw or else from when they connected.
Time on_clock_of(const Qp& qp, const Qp& other, Time time);

}  // namespace rdmatrace::model
