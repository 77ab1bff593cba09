// The depth and the latency of each send queue over time, from the records that were kept.
#pragma once

#include "viewer/model/observer.hpp"

namespace rdmatrace::report {

/// Equal steps of time, which double in length whenever they would become too many.
class QueueSeries {
 public:
  struct Step {
    uint64_t depth = 0;  // The most sends that were posted and not known to have completed.
    uint64_t timed = 0;  // Sends that succeeded, and the time from their post to their poll.
    double total_ns = 0;
    read::Time longest_ns = 0;
  };

  Step& at(read::Time time);

  read::Time from = 0;
  read::Time step_ns = 1000;
  std::vector<Step> steps;
};

/// Of each process it keeps the QPs that failed and then the busiest, as many as its share of a fixed number.
class QueueWatcher : public model::Observer {
 public:
  QueueWatcher(size_t processes, read::Time since);

  void before_post(const model::Qp& qp, const model::Work& work) override;
  void completed(const model::Qp& qp, const model::Work& work, const read::Event& poll,
                 const read::Completion& wc) override;
  void closed(const model::Qp& qp) override;
  void finished(const model::Process& process) override;

  /// Null if it was not kept, or has no recorded send.
  [[nodiscard]] const QueueSeries* series_of(const model::Qp& qp) const;

 private:
  using Key = std::tuple<const model::Process*, read::ObjectId, read::Time>;
  using Rank = std::pair<bool, uint64_t>;  // Whether it failed, and its sends.
  static Key key_of(const model::Qp& qp) { return {qp.process, qp.id, qp.life.made.time}; }

  size_t per_process_;
  read::Time since_;
  std::unordered_map<read::ObjectId, QueueSeries> open_;
  std::multimap<Rank, std::pair<Key, QueueSeries>> closed_;  // Of the process that is being read.
  std::map<Key, QueueSeries> kept_;
};

}  // namespace rdmatrace::report
