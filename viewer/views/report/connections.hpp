// Who sends to whom.
#pragma once

#include "viewer/views/report/focus.hpp"
#include "viewer/views/summary/summary.hpp"

namespace rdmatrace::report {

/// The worse, the greater.
enum class Health { Sound, Failed, Broken };

struct QpEnd {
  const summary::QpFigures* figures = nullptr;
  Health health = Health::Sound;  // Broken if an error names it or its peer, and a request of either went wrong.
};

/// All the QPs between two processes, in either direction.
struct Link {
  const model::Process* from = nullptr;
  const model::Process* to = nullptr;  // Null if that end was not traced.
  Health health = Health::Sound;
  uint64_t bytes = 0;
  bool from_waits = false;  // That end was left waiting for a message from the other.
  bool to_waits = false;
};

/// In both, the worst come first and then those of the lanes, so that the tail can be cut.
struct Connections {
  std::vector<QpEnd> qps;
  std::vector<Link> links;
};

Connections connections_of(const summary::Summary& summary, const rules::Diagnosis& diagnosis, const Focus& focus);

}  // namespace rdmatrace::report
