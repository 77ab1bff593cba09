// The kind of each ending tells most, since a launcher stops ranks with SIGTERM. Times only order the ranks that ended
// by themselves.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

bool had_a_failed_request(const Process& rank) {
  return std::ranges::any_of(rank.qps, [](const auto& qp) { return qp->first_error() != nullptr && !qp->drained; });
}

/// It gave up on a peer whose own device had failed that QP, so it came second whatever the clocks say.
bool lost_a_failed_peer(const Process& rank) {
  const auto status = [](const Qp* qp) { return qp != nullptr && qp->failure ? qp->failure->wc.status : 0; };
  return rank.fate() == Fate::GaveUp && std::ranges::any_of(rank.qps, [&](const auto& qp) {
           return status(qp.get()) == IBV_WC_RETRY_EXC_ERR &&
                  (status(qp->peer) == IBV_WC_LOC_PROT_ERR || status(qp->peer) == IBV_WC_LOC_QP_OP_ERR);
         });
}

class Launch {
 public:
  Launch(const model::Job& job, const Processes& ranks) : job_(job), ranks_(ranks) {
    std::ranges::stable_sort(ranks_, {}, [&](const Process* rank) { return end(rank); });
    stopped_ = those([](const Process* rank) { return rank->fate() == Fate::ToldToStop; });
    unrecorded_ = those([](const Process* rank) { return rank->fate() == Fate::Unrecorded; });
    failed_ = those([&](const Process* rank) {
      return rank->ended_badly() && !answered_the_stop(rank) && !lost_a_failed_peer(*rank);
    });
  }

  [[nodiscard]] EndingOrder order() const {
    EndingOrder order = failed_.empty() ? EndingOrder{stopped_alone()} : failed_first();
    if (Processes gone = vanished(); !gone.empty() && 2 * gone.size() <= ranks_.size())
      order = {gone, false, order.together};
    order.unrecorded = unrecorded_;
    return order;
  }

 private:
  /// A rank that was told to stop may take any time to clean up.
  [[nodiscard]] Time end(const Process* rank) const {
    const std::optional<Time> told = rank->fate() == Fate::ToldToStop ? rank->handled_stop() : std::nullopt;
    return told ? job_.common_time(*rank, *told) : end_of(job_, *rank);
  }

  template <class Holds>
  [[nodiscard]] Processes those(const Holds& holds, const Processes* among = nullptr) const {
    Processes some;
    std::ranges::copy_if(among != nullptr ? *among : ranks_, std::back_inserter(some), holds);
    return some;
  }

  [[nodiscard]] bool ended_alike(const Process* a, const Process* b) const {
    return a->ending().how == b->ending().how && a->ending().status == b->ending().status &&
           std::abs(end(a) - end(b)) < kEndedTogether;
  }

  /// What ended after the launcher's signal was answering it, or was killed for ignoring it.
  [[nodiscard]] bool answered_the_stop(const Process* rank) const {
    const auto is_neighbour = [&](const Process* other) { return other != rank && share_a_clock(*rank, *other); };
    if (const auto neighbour = std::ranges::find_if(stopped_, is_neighbour); neighbour != stopped_.end())
      return end(rank) >= end(*neighbour);
    // Another host's clock may be a little off. Ranks that answer a signal do so with their neighbours.
    const auto is_company = [&](const Process* other) { return is_neighbour(other) && ended_alike(rank, other); };
    return !stopped_.empty() &&
           end(rank) >= end(stopped_.front()) + (std::ranges::any_of(ranks_, is_company) ? 0 : kEndedTogether);
  }

  [[nodiscard]] EndingOrder failed_first() const {
    const Process* first = failed_.front();
    const bool gave_up = first->fate() == Fate::GaveUp;
    const Time lead = failed_.size() > 1 ? end(failed_[1]) - end(first) : read::kEndOfTime;
    const bool stands_apart =
        gave_up && failed_.size() > 2 &&
        lead >= std::max(kClearLead, kLeadOverSpread * (end(failed_.back()) - end(failed_[1]))) &&
        std::ranges::all_of(failed_, [&](const Process* rank) { return share_a_clock(*first, *rank); });
    const Processes alike = those(
        [&](const Process* rank) {
          return rank == first || (!stands_apart && ended_alike(first, rank) && !had_a_failed_request(*rank));
        },
        &failed_);
    const bool was_killed = first->fate() == Fate::Killed;
    if (alike.size() > 1 && 2 * alike.size() > ranks_.size()) {
      // A launcher that ends a whole job sends SIGTERM first, so earlier kills were not its doing. mpirun does not
      // wait.
      const bool came_first =
          was_killed && !stopped_.empty() &&
          (!has_loaded(*first, Middleware::OpenMpi) || end(stopped_.front()) - end(alike.back()) >= kClearLead);
      return {came_first ? alike : Processes{}, false, alike};
    }
    // No rank is killed by the loss of another, but one may well exit or abort because of it.
    return {was_killed ? alike : Processes{first},
            !gave_up || lead >= kEndedTogether || had_a_failed_request(*failed_[1])};
  }

  /// One rank that was sent SIGTERM or the like, long before the others.
  [[nodiscard]] Processes stopped_alone() const {
    if (stopped_.empty()) return {};
    const Process* first = stopped_.front();
    const Processes lived_on = those([&](const Process* rank) {
      return rank->fate() == Fate::Unrecorded || end(rank) - end(first) >= kEndedTogether;
    });
    const bool one_was_seen = std::ranges::any_of(lived_on, [&](const Process* rank) {
      return share_a_clock(*first, *rank) && (rank->fate() == Fate::ToldToStop || rank->fate() == Fate::Running);
    });
    return lived_on.size() + 1 == ranks_.size() && one_was_seen ? Processes{first} : Processes{};
  }

  /// Ranks that left no record, though they would have recorded the launcher's SIGTERM as the others did.
  [[nodiscard]] Processes vanished() const {
    if (unrecorded_.empty() || !unrecorded_.front()->info().records_signals) return {};
    const Process* first = unrecorded_.front();
    // One that gave up after a long wait did so on a watchdog, and the rules for waits say whom it waited for.
    const auto may_be_victim = [&](const Process* rank) {
      return rank->fate() == Fate::GaveUp && end(rank) > end(first) &&
             (had_a_failed_request(*rank) || rank->last_seen - rank->last_progress < kStuckAfter);
    };
    if (!std::ranges::all_of(failed_, may_be_victim)) return {};
    if (stopped_.empty()) {
      // A rank on another host cannot be asked whether it runs.
      const auto is_neighbour = [&](const Process* rank) { return share_a_clock(*first, *rank); };
      const bool others_run = std::ranges::any_of(ranks_, [&](const Process* rank) {
        return rank->fate() == Fate::Running && is_neighbour(rank) && !rank->trace->has(format::kPacked);
      });
      return others_run ? those(is_neighbour, &unrecorded_) : Processes{};
    }
    const Time stop = end((failed_.empty() ? stopped_ : failed_).front());
    if (!has_loaded(*first, Middleware::OpenMpi))
      return those([&](const Process* rank) { return end(rank) < stop; }, &unrecorded_);
    // mpirun's SIGKILL follows its SIGTERM so closely that any rank may fail to record the SIGTERM. So the lack of a
    // record means nothing, unless the other ranks were seen to poll on after this one's last sign of life.
    const Processes polled_on = those([&](const Process* rank) {
      return job_.common_time(*rank, rank->last_seen) - end(first) >=
             (unrecorded_.size() == 1 ? kClearLead : kEndedTogether);
    });
    return failed_.empty() && stop - end(first) <= kMpirunReaction && 2 * polled_on.size() >= ranks_.size()
               ? Processes{first}
               : Processes{};
  }

  const model::Job& job_;
  // Each is in order of ending.
  Processes ranks_;
  Processes stopped_;
  Processes unrecorded_;
  Processes failed_;
};

}  // namespace

std::vector<EndingOrder> ending_orders(const model::Job& job) {
  std::vector<EndingOrder> orders;
  for (const Processes& ranks : job.launches()) orders.push_back(Launch(job, ranks).order());
  return orders;
}

}  // namespace rdmatrace::rules
