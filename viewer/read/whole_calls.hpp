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
  bool lent_ = false;  // Whether `ahead_` itself was given out.
  Event joined_;
};

}  // namespace rdmatrace::read
