// The longest time for which each process's traffic stood still, and then went on.
#pragma once

#include "viewer/model/observer.hpp"

namespace rdmatrace::stats {

struct Pause {
  read::Time duration_ns = 0;
  read::Time ended = 0;
};

/// Only the traffic that the trace still holds is looked at, from the first successful completion on.
class Pauses : public model::Observer {
 public:
  void before_post(const model::Qp& qp, const model::Work& work) override;
  void completed(const model::Qp& qp, const model::Work& work, const read::Event& poll,
                 const read::Completion& wc) override;
  void finished(const model::Process& process) override;

  [[nodiscard]] const Pause& longest(const model::Process& process) const { return longest_[process.index]; }

 private:
  void note_traffic(const model::Process& process, read::Time time);

  std::vector<Pause> longest_;  // By process.

  // Of the process that is being read.
  Pause current_;
  read::Time last_traffic_ = 0;
};

}  // namespace rdmatrace::stats
