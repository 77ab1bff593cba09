// The pauses in each process's traffic, which the rules for hangs, stalls and stragglers share.
#pragma once

#include "viewer/rules/engine/context.hpp"
#include "viewer/stats/pauses.hpp"

namespace rdmatrace::rules {

class Timing : public Check {
 public:
  void attach(model::Observers& observers) override { observers.add(pauses_); }

  [[nodiscard]] const stats::Pauses& pauses() const { return pauses_; }
  static const stats::Pauses& of(const Context& context) { return context.check<Timing>().pauses_; }

 private:
  stats::Pauses pauses_{kSendDelay, kRepeatsThatShowAHabit};
};

}  // namespace rdmatrace::rules
