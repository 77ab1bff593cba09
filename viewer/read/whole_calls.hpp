// Joins the records of a chain or batch that was too long for one chunk, so that a call is one event again.
#pragma once

#include "viewer/read/stream.hpp"

namespace rdmatrace::read {

class WholeCalls {
 public:
  explicit WholeCalls(EventStream& events) : events_(events), ahead_(events.next()) {}

  /// Null at the end. Valid until the next call.
  const Event* next();

 private:
  void absorb(const Event& more);

  EventStream& events_;
  const Event* ahead_;
  bool gave_ahead_ = false;  // Whether next() returned `ahead_` itself, which must then stay valid.
  Event joined_;
};

}  // namespace rdmatrace::read
