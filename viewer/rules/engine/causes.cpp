// The graph of causes. Each finding is a node, with an edge to the finding that it is a view or a consequence of. The
// roots are the faults. Edges go by the rules' traits and the findings' fields alone.
#include <numeric>

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kConsequencesKept = 4096;

bool has_subject(const Finding& finding) { return !std::holds_alternative<std::monostate>(finding.subject); }

bool reports_own_end(const Finding& finding) {
  return finding.has(kIsEnding) && finding.follows_process == finding.process;
}

bool is_own_fault(const Finding& finding) { return !finding.is_wait && finding.culprits == Processes{finding.process}; }
bool may_follow_jobs_end(const Finding& finding) { return finding.has(kFollowsJobsEnd) && !is_own_fault(finding); }

class Graph {
 public:
  Graph(const model::Job& job, const Findings& findings) : job_(job), findings_(findings), causes_(findings.size()) {
    std::iota(causes_.begin(), causes_.end(), 0);
    for (size_t node = 0; node < findings.size(); ++node) index(node);
    for (const auto& [launch, node] : first_fatal_) add_ranks_that_gave_up(launch, node);
    for (size_t node = 0; node < findings.size(); ++node) {
      const Finding& finding = findings[node];
      // A killed process usually has a wait outstanding, which says nothing.
      if (finding.is_cut_short && deaths_.contains(finding.process)) join(node, deaths_[finding.process]);
    }
    for (size_t node = 0; node < findings.size(); ++node) {
      if (has_subject(findings[node])) join(node, best_view_[findings[node].subject]);
    }
    // Waits go last: where a failure and a wait blame each other, the failure is the cause.
    for (const bool waits : {false, true}) {
      for (size_t node = 0; node < findings.size(); ++node) {
        if (findings[node].is_wait == waits && findings[node].severity != Severity::Note) follow(node);
      }
    }
  }

  size_t root_of(size_t node) {
    while (causes_[node] != node) node = causes_[node] = causes_[causes_[node]];
    return node;
  }

 private:
  [[nodiscard]] Time time_of(const Finding& finding) const {
    return job_.common_time(*finding.process, finding.noticed);
  }

  void index(size_t node) {
    const Finding& finding = findings_[node];
    const Process& process = *finding.process;
    const auto keep_least = [&](auto& map, const auto& key, const auto& measure) {
      size_t& kept = map.try_emplace(key, node).first->second;
      if (measure(finding) < measure(findings_[kept])) kept = node;
    };
    const auto time = [&](const Finding& each) { return time_of(each); };
    const auto vagueness = [&](const Finding& each) {
      return std::tuple(each.severity, !each.has(kTellsMost), each.likely, !each.symptom.empty(), each.is_wait,
                        time(each));
    };
    if (has_subject(finding)) keep_least(best_view_, finding.subject, vagueness);
    if (finding.has(kIsEnding) && !finding.is_cut_short) deaths_.try_emplace(finding.follows_process, node);
    // The failure of a QP that worked again after a reset is only a warning, and so is all that followed from it.
    if (finding.qp != nullptr &&
        (finding.is_error() || (finding.qp->ended_by_reset && finding.severity == Severity::Warning)))
      keep_least(first_error_, Subject(finding.qp), time);
    if (!finding.is_error()) return;
    if (std::holds_alternative<const model::Failure*>(finding.subject))
      keep_least(first_error_, finding.subject, vagueness);
    // A process that worked on after an error did not stop because of it.
    const bool was_last = finding.last_noticed() + kWindDown >= process.last_progress;
    const bool ended_on_it = process.ended_badly() && (was_last || process.fate() != Fate::Killed) &&
                             process.end_time() <= finding.last_noticed() + kTimeToGiveUp;
    if ((ended_on_it || was_last || finding.has(kIsCrash)) && !reports_own_end(finding))
      keep_least(first_error_, Subject(&process), time);
    for (const Process* other : finding.affected) affecting_.emplace(other, node);

    const bool may_follow_an_end = may_follow_jobs_end(finding);
    if (finding.is_wait || finding.has(kMayFollowWait) || (may_follow_an_end && finding.links.empty()) ||
        !process.launch || !(ended_on_it || (was_last && process.knows(kAllQueues))))
      return;
    (may_follow_an_end ? with_lost_path_ : with_fatal_error_).insert(&process);
    // A peer's exit looks like a lost path if the clocks put it a moment later. So a path must be lost clearly first.
    const auto surely_by = [&](const Finding& each) {
      return time_of(each) + (may_follow_jobs_end(each) ? kEndedTogether : 0);
    };
    if (!finding.links.empty() || (finding.culprits ? !finding.culprits->empty() : finding.has(kOwnFault)))
      keep_least(first_fatal_, *process.launch, surely_by);
  }

  /// Ranks that lose a socket to a failed rank give up one after another, with no RDMA error of their own, and often
  /// before the failed rank has finished exiting. Or the job stands still until a watchdog ends one.
  void add_ranks_that_gave_up(size_t launch, size_t node) {
    const Finding& error = findings_[node];
    Time moved = 0;  // For how long the job's traffic went on after the error.
    for (const Process* rank : job_.launches()[launch])
      moved = std::max(moved, job_.common_time(*rank, rank->last_progress) - time_of(error));
    for (const Process* rank : job_.launches()[launch]) {
      const Time delay = end_of(job_, *rank) - time_of(error);
      const bool stood_still = rank->knows(kAllQueues) && moved < std::min(kLateNotice, delay / 2);
      const Time clock_error = share_a_clock(*error.process, *rank) || may_follow_jobs_end(error) ? 0 : kEndedTogether;
      const bool is_blamed = error.follows_process == rank || error.culprits == Processes{rank};
      const bool has_own_error =
          with_fatal_error_.contains(rank) || (!error.links.empty() && with_lost_path_.contains(rank));
      if (rank->fate() == Fate::GaveUp && !has_own_error && !is_blamed && delay >= -clock_error &&
          (delay <= kTimeToGiveUp || stood_still))
        affecting_.emplace(rank, node);
    }
  }

  void join(size_t node, size_t cause) { causes_[root_of(node)] = root_of(cause); }

  /// Takes the first edge that closes no cycle.
  void follow(size_t node) {
    const Finding& finding = findings_[node];
    const auto take = [&](const auto& map, const auto& key) {
      for (auto [entry, end] = map.equal_range(key); entry != end && root_of(node) == node; ++entry) {
        if (may_follow(finding, findings_[entry->second])) join(node, entry->second);
      }
    };
    take(first_error_, finding.follows_object);
    take(first_error_, Subject(finding.follows_process));
    take(affecting_, finding.follows_process);
    if (may_follow_jobs_end(finding) && finding.follows_process != finding.process) take(affecting_, finding.process);
  }

  [[nodiscard]] bool may_follow(const Finding& finding, const Finding& cause) const {
    // A wait is the cause of a failure only in a peer, and only if the wait is its own process's mistake.
    if (cause.is_wait)
      return finding.is_wait || finding.has(kMayFollowWait) ||
             (cause.has(kOwnFault) && cause.process != finding.process);
    // The peer exited long after this wait began, so the exit did not cause the wait.
    const bool only_ended = cause.has(kMayFollowWait) && cause.follows_process == cause.process;
    if (only_ended && finding.is_wait && !finding.has(kIsEnding) && finding.follows_process == cause.process)
      return false;
    // A wait has no one moment: it may have begun before its cause.
    if (finding.is_wait)
      return cause.process != finding.process || cause.noticed <= finding.noticed || cause.qp != finding.qp;
    // A service that was killed long after an error did not die of that.
    const Process& owner = *cause.process;
    if (finding.has(kIsEnding) && !owner.rank() && owner.fate() == Fate::Killed && !cause.has(kIsEnding) &&
        owner.end_time() > cause.last_noticed() + kLateNotice)
      return false;
    const bool is_exact = &owner == finding.process && (cause.qp == finding.qp || reports_own_end(cause));
    if (is_exact) return cause.noticed <= finding.noticed;
    if (reports_own_end(cause)) return time_of(cause) <= time_of(finding) + kEndedTogether;
    const Time began = job_.common_time(owner, std::min(cause.noticed, cause.at.time));
    return began <= time_of(finding) + (cause.has(kIsCrash) ? kTimeToGiveUp : kLateNotice);
  }

  const model::Job& job_;
  const Findings& findings_;
  std::vector<size_t> causes_;
  std::map<Subject, size_t> best_view_;
  std::map<Subject, size_t> first_error_;            // Of a QP or a call; for a process, the one that stopped it.
  std::multimap<const Process*, size_t> affecting_;  // The errors of other processes that affected it.
  std::map<const Process*, size_t> deaths_;
  std::map<size_t, size_t> first_fatal_;  // By launch: the first error with a culprit or a link that stopped a rank.
  std::set<const Process*> with_fatal_error_;
  std::set<const Process*> with_lost_path_;
};

}  // namespace

Findings roots_of(const Context& context, Findings findings) {
  Graph graph(context.job, findings);
  for (size_t node = 0; node < findings.size(); ++node) {
    Finding& root = findings[graph.root_of(node)];
    const Finding& other = findings[node];
    if (&root == &other) continue;
    const bool is_same_fault = has_subject(other) && other.subject == root.subject;
    root.take_seen_values(other, is_same_fault);
    if (other.severity == Severity::Note || (other.is_cut_short && other.process == root.follows_process)) continue;
    add_to_incident(root, other, false);
    root.affected.push_back(other.process);
    root.affected.insert(root.affected.end(), other.affected.begin(), other.affected.end());
    // A crash on a NULL already tells of the call that returned it.
    if ((root.has(kIsCrash) && is_same_fault) || root.consequences.size() == kConsequencesKept) continue;
    root.consequences.push_back(
        {other.process, other.qp, other.at, other.has(kReasonIsSymptom) ? symptom_and_reason(other) : other.symptom});
  }
  Findings roots;
  for (size_t node = 0; node < findings.size(); ++node) {
    if (graph.root_of(node) == node) roots.push_back(std::move(findings[node]));
  }
  return roots;
}

}  // namespace rdmatrace::rules
