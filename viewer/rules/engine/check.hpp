// A rule that needs more than the state that things ended in.
#pragma once

#include "viewer/model/observer.hpp"
#include "viewer/rules/engine/finding.hpp"

namespace rdmatrace::rules {

struct Context;

/// It is called through Observer's functions while the traces are read, and keeps what it needs in its own members.
/// Other rules can reach it through Context::check.
class Check : public model::Observer {
 public:
  /// A check that needs statistics owns their collectors from viewer/stats, and adds them here.
  virtual void attach(model::Observers& observers) { observers.add(*this); }

  /// Called once, when all traces have been read and their QPs paired.
  virtual void report(const Context& /*context*/, Findings& /*findings*/) {}
};

}  // namespace rdmatrace::rules
