// The rank that ended first, with the rest of its job stopped after it. The kind of each ending tells most, since a
// launcher stops ranks with SIGTERM. Times only order the ranks that ended by themselves.
#include <algorithm>
#include <set>

#include "viewer/rules/engine/middleware.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

class Launch {
 public:
  Launch(const Context& context, const Processes& ranks) : context_(context), ranks_(ranks) {
    for (const Process* rank : ranks) {
      if (rank->fate() == Fate::Unrecorded) unrecorded_.push_back(rank);
      if (rank->fate() == Fate::ToldToStop) stopped_.push_back(rank);
      if (rank->ended_badly()) failed_.push_back(rank);
    }
    const auto by_end = [&](const Process* a, const Process* b) { return end_of(*a) < end_of(*b); };
    for (Processes* each : {&unrecorded_, &stopped_, &failed_}) std::stable_sort(each->begin(), each->end(), by_end);
    // What ended after the launcher's signal was answering it, or was killed for ignoring it.
    std::erase_if(failed_,
                  [&](const Process* rank) { return ended_after_the_stop(*rank) || lost_a_failed_peer(*rank); });
  }

  [[nodiscard]] Verdict first_to_end() const {
    if (Verdict verdict = vanished()) return verdict;
    return failed_.empty() ? stopped_alone() : failed_first();
  }

  /// Takes the blame off an abort that may only be the answer to another rank's fault.
  void weigh_abort(Finding& crash) const {
    const auto alike = std::count_if(failed_.begin(), failed_.end(),
                                     [&](const Process* rank) { return ended_alike(*crash.process, *rank); });
    if (alike > 1 && 2 * static_cast<size_t>(alike) > ranks_.size()) {
      crash.culprits = Processes{};
      crash.evidence.emplace_back("most ranks aborted at the same time, as they do when a watchdog times out");
    } else if (crash.process->hides_traffic) {
      doubt(crash);
    }
  }

  /// Ranks that lose a socket to a failed rank give up one after another, with no RDMA error of their own, and often
  /// before the failed rank has finished exiting. Such a rank is no culprit, though another may have waited for it.
  void excuse_ranks_that_gave_up(Findings& findings) const {
    const FatalErrors errors = fatal_errors(findings);
    const Processes alike = ended_like_the_first();
    for (Finding& finding : findings) {
      if (!finding.has(kIsEnding) || !is_one_of_ours(finding.blames)) continue;
      const Process& rank = *finding.blames;
      if (rank.fate() != Fate::GaveUp || errors.ranks.contains(&rank)) continue;
      if (errors.first != nullptr && may_have_stopped(*errors.first, rank)) {
        errors.first->sufferers.push_back(&rank);
      } else if (is_most_of_the_job(alike) && &rank != alike.front() && ended_alike(*alike.front(), rank)) {
        finding.culprits = Processes{};
        finding.evidence.emplace_back("most ranks ended in the same way at that time, and it was not the first");
      }
    }
  }

 private:
  /// The errors on which ranks gave up, leaving out those that another rank's end would explain.
  struct FatalErrors {
    Finding* first = nullptr;  // Of those that name a culprit.
    std::set<const Process*> ranks = {};
  };

  [[nodiscard]] FatalErrors fatal_errors(Findings& findings) const {
    FatalErrors errors;
    for (Finding& each : findings) {
      const bool may_follow_an_end = each.is_wait || each.has(kMayFollowWait) ||
                                     (each.has(kFollowsJobsEnd) && each.culprits != Processes{each.process});
      if (each.severity != Severity::Error || may_follow_an_end || !is_one_of_ours(each.process)) continue;
      const std::optional<Time> end = each.process->ending().time;
      if (!end || !each.process->ended_badly() || *end - each.last_noticed() > kTimeToGiveUp) continue;
      errors.ranks.insert(each.process);
      const bool has_culprit = each.culprits ? !each.culprits->empty() : each.has(kOwnFault);
      if (has_culprit && (errors.first == nullptr || time_of(each) < time_of(*errors.first))) errors.first = &each;
    }
    return errors;
  }

  [[nodiscard]] bool may_have_stopped(const Finding& error, const Process& rank) const {
    const Time clock_error = model::share_a_clock(*error.process, rank) ? 0 : kEndedTogether;
    const Time delay = end_of(rank) - time_of(error);
    const bool blames_it = error.blames == &rank || error.culprits == Processes{&rank};
    return !blames_it && delay >= -clock_error && delay <= kTimeToGiveUp;
  }

  [[nodiscard]] bool is_one_of_ours(const Process* process) const {
    return process != nullptr && process->launch == ranks_.front()->launch;
  }

  [[nodiscard]] Time time_of(const Finding& finding) const {
    return context_.job.common_time(*finding.process, finding.noticed);
  }

  void doubt(Finding& finding) const {
    finding.likely = true;
    finding.evidence.emplace_back("its traffic was not visible, so it may have given up because of another rank");
    if (unrecorded_.empty()) return;
    finding.evidence.push_back(processes_text(unrecorded_) + " left no record of ending, and may have ended before it");
    finding.culprits = Processes{};
    finding.reason = process_text(*finding.process) + " " + finding.act;
    finding.symptom.clear();
  }

  /// For a rank that left no record, its last sign of life.
  [[nodiscard]] Time end_of(const Process& rank) const {
    return context_.job.common_time(rank, rank.known_until().value_or(rank.last_seen));
  }

  [[nodiscard]] bool ended_after_the_stop(const Process& rank) const {
    if (stopped_.empty()) return false;
    const auto neighbour = std::find_if(stopped_.begin(), stopped_.end(),
                                        [&](const Process* other) { return model::share_a_clock(rank, *other); });
    if (neighbour != stopped_.end()) return end_of(rank) >= end_of(**neighbour);
    // Another host's clock may be a little off. Ranks that answer a signal do so with their neighbours.
    const bool has_company = std::any_of(ranks_.begin(), ranks_.end(), [&](const Process* other) {
      return other != &rank && model::share_a_clock(rank, *other) && ended_alike(rank, *other);
    });
    return end_of(rank) >= end_of(*stopped_.front()) + (has_company ? 0 : kEndedTogether);
  }

  [[nodiscard]] bool ended_alike(const Process& a, const Process& b) const {
    return a.ending().how == b.ending().how && a.ending().status == b.ending().status &&
           std::abs(end_of(a) - end_of(b)) < kEndedTogether;
  }

  /// It gave up on a peer whose own device had failed that QP, so it came second whatever the clocks say.
  static bool lost_a_failed_peer(const Process& rank) {
    const auto status = [](const Qp* qp) { return qp != nullptr && qp->failure ? qp->failure->wc.status : 0; };
    return rank.fate() == Fate::GaveUp && std::any_of(rank.qps.begin(), rank.qps.end(), [&](const auto& qp) {
             const uint32_t theirs = status(qp->peer);
             return status(qp.get()) == IBV_WC_RETRY_EXC_ERR &&
                    (theirs == IBV_WC_LOC_PROT_ERR || theirs == IBV_WC_LOC_QP_OP_ERR);
           });
  }

  static bool had_a_failed_request(const Process& rank) {
    return std::any_of(rank.qps.begin(), rank.qps.end(),
                       [](const auto& qp) { return qp->first_error() != nullptr && !qp->drained; });
  }

  /// Whether the first rank to fail led the others by far more than they differ among themselves.
  [[nodiscard]] bool first_stands_apart() const {
    if (failed_.size() < 3 || failed_.front()->fate() != Fate::GaveUp) return false;
    const Time lead = end_of(*failed_[1]) - end_of(*failed_[0]);
    const bool has_one_clock =
        std::ranges::all_of(failed_, [&](const Process* rank) { return model::share_a_clock(*failed_[0], *rank); });
    return has_one_clock && lead >= kClearLead &&
           lead >= kLeadOverSpread * (end_of(*failed_.back()) - end_of(*failed_[1]));
  }

  /// The first rank to fail, and those that ended in the same way just after it.
  [[nodiscard]] Processes ended_like_the_first() const {
    if (first_stands_apart()) return {failed_.front()};
    Processes alike;
    std::copy_if(failed_.begin(), failed_.end(), std::back_inserter(alike), [&](const Process* rank) {
      return rank == failed_.front() || (ended_alike(*failed_.front(), *rank) && !had_a_failed_request(*rank));
    });
    return alike;
  }

  [[nodiscard]] bool is_most_of_the_job(const Processes& some) const {
    return some.size() > 1 && 2 * some.size() > ranks_.size();
  }

  [[nodiscard]] Verdict failed_first() const {
    const Process& first = *failed_.front();
    const Processes alike = ended_like_the_first();
    // A launcher that ends a job as a whole sends SIGTERM first, so ranks that were killed before that were not its
    // doing.
    const bool was_answered =
        first.fate() == Fate::Killed && !stopped_.empty() && !has_loaded(first, Middleware::OpenMpi);
    const bool has_clear_lead = first.fate() == Fate::Killed && !stopped_.empty() &&
                                end_of(*stopped_.front()) - end_of(*alike.back()) >= kClearLead;
    if (is_most_of_the_job(alike) && !was_answered && !has_clear_lead)
      return std::nullopt;  // The job ended as a whole.
    // No rank is killed by the loss of another, but one may well exit or abort because of it.
    Verdict verdict = blame(first.fate() == Fate::Killed ? alike : Processes{&first});
    if (!verdict) return std::nullopt;
    const bool may_be_victim = first.fate() == Fate::GaveUp;
    const bool is_close = failed_.size() > 1 && end_of(*failed_[1]) - end_of(first) < kEndedTogether;
    verdict->likely = may_be_victim && (first.hides_traffic || (is_close && !had_a_failed_request(*failed_[1])));
    if (is_most_of_the_job(alike)) verdict->likely = true;
    if (may_be_victim && first.hides_traffic) doubt(*verdict);
    return verdict;
  }

  /// One rank was sent SIGTERM or the like, long before the others.
  [[nodiscard]] Verdict stopped_alone() const {
    if (stopped_.empty()) return std::nullopt;
    const Process& first = *stopped_.front();
    const bool all_lived_on = std::all_of(ranks_.begin(), ranks_.end(), [&](const Process* rank) {
      return rank == &first || rank->fate() == Fate::Unrecorded || end_of(*rank) - end_of(first) >= kEndedTogether;
    });
    const bool one_was_seen = std::any_of(ranks_.begin(), ranks_.end(), [&](const Process* rank) {
      return model::share_a_clock(first, *rank) && end_of(*rank) - end_of(first) >= kEndedTogether &&
             (rank->fate() == Fate::ToldToStop || rank->fate() == Fate::Running);
    });
    Verdict verdict = all_lived_on && one_was_seen ? blame({&first}) : std::nullopt;
    if (verdict) verdict->likely = true;
    return verdict;
  }

  /// A rank that left no record, though it would have recorded the launcher's SIGTERM as the others did. Ranks that
  /// gave up after its last sign of life may have done so because it had gone.
  [[nodiscard]] Verdict vanished() const {
    if (unrecorded_.empty()) return std::nullopt;
    const Process& first = *unrecorded_.front();
    const bool others_run = std::any_of(ranks_.begin(), ranks_.end(), [&](const Process* rank) {
      return rank->fate() == Fate::Running && model::share_a_clock(first, *rank) && !rank->trace->has(format::kPacked);
    });
    const bool may_be_victims = std::all_of(failed_.begin(), failed_.end(), [&](const Process* rank) {
      return rank->fate() == Fate::GaveUp && end_of(*rank) > end_of(first) && !waited_long(*rank);
    });
    if (!first.trace->process().records_signals || !may_be_victims || (stopped_.empty() && !others_run))
      return std::nullopt;

    Processes gone;
    if (stopped_.empty()) {
      // A rank on another host cannot be asked whether it runs.
      std::copy_if(unrecorded_.begin(), unrecorded_.end(), std::back_inserter(gone),
                   [&](const Process* rank) { return model::share_a_clock(first, *rank); });
    } else if (!has_loaded(first, Middleware::OpenMpi)) {
      const Time stop = end_of(*(failed_.empty() ? stopped_ : failed_).front());
      std::copy_if(unrecorded_.begin(), unrecorded_.end(), std::back_inserter(gone),
                   [&](const Process* rank) { return end_of(*rank) < stop; });
    } else if (failed_.empty() && fell_silent_just_before_mpirun_reacted(first)) {
      gone = {&first};
    }
    Verdict verdict = !gone.empty() && 2 * gone.size() <= ranks_.size() ? blame(gone) : std::nullopt;
    if (verdict) verdict->likely = true;
    return verdict;
  }

  /// Then it gave up on a watchdog, and the rules for waits say whom it waited for.
  static bool waited_long(const Process& rank) {
    return !had_a_failed_request(rank) && rank.last_seen - rank.last_progress >= kStuckAfter;
  }

  /// mpirun's SIGKILL follows its SIGTERM so closely that any rank may fail to record the SIGTERM. So the lack of a
  /// record means nothing, unless the other ranks were seen to poll on after this one's last sign of life.
  [[nodiscard]] bool fell_silent_just_before_mpirun_reacted(const Process& rank) const {
    const Time silence = end_of(*stopped_.front()) - end_of(rank);
    const auto polled_on = std::count_if(ranks_.begin(), ranks_.end(), [&](const Process* other) {
      return context_.job.common_time(*other, other->last_seen) - end_of(rank) >=
             (unrecorded_.size() == 1 ? kClearLead : kEndedTogether);
    });
    return silence <= kMpirunReaction && 2 * static_cast<size_t>(polled_on) >= ranks_.size();
  }

  /// Nothing if the other ranks finished well all the same.
  [[nodiscard]] Verdict blame(const Processes& culprits) const {
    const Process& first = *culprits.front();
    Finding finding = peer_died(context_, first);
    std::optional<Time> next_end;
    for (const Process* rank : ranks_) {
      if (rank->fate() == Fate::Finished || rank->rank() == first.rank() ||
          std::count(culprits.begin(), culprits.end(), rank) != 0)
        continue;
      finding.sufferers.push_back(rank);
      if (rank->ending().time) next_end = std::min(next_end.value_or(read::kEndOfTime), end_of(*rank));
    }
    const Time end = first.ending().time.value_or(first.last_seen);
    if (finding.sufferers.empty() || !first.knows_ending || end < context_.job.since()) return std::nullopt;

    const Time lead = next_end.value_or(0) - end_of(first);
    if (lead > 0) {
      finding.act += first.ending().time
                         ? fmt::format(", {} before any other rank ended", base::duration_text(lead))
                         : fmt::format(", and was last seen {} before any other rank ended", base::duration_text(lead));
    }
    std::map<std::string, Processes> by_ending;
    for (const Process* rank : finding.sufferers) by_ending[describe::ending_text(*rank->trace)].push_back(rank);
    std::vector<std::string> endings;
    for (const auto& [ending, ranks] : by_ending) {
      if (endings.size() < kEndingsShown) endings.push_back(processes_text(ranks) + ": " + ending);
    }
    finding.evidence.push_back("then " + list_text(endings));
    finding.reason.clear();
    finding.culprits = culprits;
    finding.process = &first;
    finding.at = {end, 0};
    finding.noticed = end;
    return finding;
  }

  static constexpr size_t kEndingsShown = 4;

  const Context& context_;
  const Processes& ranks_;
  // Each is in order of ending.
  Processes failed_;
  Processes stopped_;
  Processes unrecorded_;
};

}  // namespace

void find_first_to_end(const Context& context, Findings& findings) {
  std::vector<Launch> launches;
  for (const Processes& ranks : context.job.launches()) launches.emplace_back(context, ranks);
  for (Finding& finding : findings) {
    const bool is_plain_abort = finding.has(kIsCrash) && finding.blames == finding.process;
    if (is_plain_abort && finding.process->launch) launches[*finding.process->launch].weigh_abort(finding);
  }
  for (const Launch& launch : launches) {
    if (Verdict verdict = launch.first_to_end()) findings.push_back(std::move(*verdict));
    launch.excuse_ranks_that_gave_up(findings);
  }
}

}  // namespace rdmatrace::rules
