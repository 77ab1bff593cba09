// What a whole trace shows, which tells a brief pack what to keep, and whether it has kept enough.
#pragma once

#include <set>

#include "viewer/rules/diagnose.hpp"

namespace rdmatrace::pack {

struct Needs {
  Needs() = default;
  /// Reads and diagnoses all of the trace, by itself.
  Needs(const read::Trace& trace, symbols::Symbolizer& symbolizer);

  /// Each finding that bears on the verdict: its rule, its severity, whether it is only likely, and its site.
  std::set<std::tuple<rules::Rule, rules::Severity, bool, uint64_t>> verdict;
  std::set<read::Time> finding_times;

  // What only the peers' traces can show to be a fault, by the time of its record.
  std::set<read::Time> awaited_sends;
  std::set<read::Time> last_uses;      // Of each destination of datagrams, and each connection of a server.
  std::set<read::Time> next_receives;  // On UD and UC, which drop in silence a message that does not fit.

  /// The QPs whose history tells for how long a send has been outstanding, since records are missing.
  std::set<read::ObjectId> timed_by_history;
  std::string pace;  // The body of a chunk of kind Pace.
};

}  // namespace rdmatrace::pack
