// What every rule is given.
#pragma once

#include <memory>
#include <set>

#include "tracer/api/constants.hpp"
#include "tracer/api/requests.hpp"
#include "viewer/glossary/providers.hpp"
#include "viewer/model/peer_name.hpp"
#include "viewer/rules/engine/check.hpp"
#include "viewer/rules/engine/ending_order.hpp"
#include "viewer/rules/engine/middleware.hpp"
#include "viewer/rules/engine/phrases.hpp"
#include "viewer/rules/engine/thresholds.hpp"
#include "viewer/stats/latencies.hpp"
#include "viewer/stats/pauses.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::rules {

/// A request that succeeded, or a connection that opened.
struct Success {
  Time time;
  const model::Connection* on;
  bool is_new_connection;
};

struct Context {
  const model::Job& job;
  symbols::Symbolizer& symbolizer;
  const stats::Pauses& pauses;
  const stats::Latencies& latencies;
  std::optional<Time> hang_after;         // Set if the user gave --hang-after.
  std::optional<uint64_t> fault_address;  // From a crash line that the user gave.
  bool shows_time_of_day;
  bool compares_pace;  // Not in a window that is too short to tell a slow rank or link from chance.
  std::vector<EndingOrder> endings = ending_orders(job);              // By launch.
  mutable std::map<const Process*, stacks::Position> positions = {};  // Those that were asked for.
  mutable std::map<const Process*, std::vector<Success>> known_successes = {};
  /// For each port, the others to which it lost its path, and when. It is made when it is first needed.
  using Cuts = std::map<PortId, std::map<PortId, std::set<Time>>>;
  mutable std::optional<Cuts> cuts = {};

  /// How long a standstill must last to be a hang.
  [[nodiscard]] Time hang_limit() const { return hang_after.value_or(kHangAfter); }
  /// In order of time. Of a busy connection's, it has one for each span of its history.
  [[nodiscard]] const std::vector<Success>& successes(const Process& process) const;
  /// Where the process is, or last was.
  [[nodiscard]] const stacks::Position& position(const Process& process) const;

  /// "connect_all (client.c:88)".
  [[nodiscard]] std::string where(const Process& process, Moment moment) const;
  /// "0.210 s", as `show` counts time; or "14:05:09.210", with the date if that is not the first call's.
  [[nodiscard]] std::string when(Time time) const;
  /// "0.210 s in connect_all (client.c:88)", to follow "since".
  [[nodiscard]] std::string time_and_place(const Process& process, Moment moment) const;
  /// "at 0.210 s in connect_all (client.c:88)".
  [[nodiscard]] std::string when_and_where(const Process& process, Moment moment) const {
    return "at " + time_and_place(process, moment);
  }
};

/// The first of `rules` that has a verdict.
template <class Rules, class... Arguments>
Verdict first_verdict(const Rules& rules, const Arguments&... arguments) {
  for (const auto& rule : rules) {
    if (Verdict verdict = rule(arguments...)) return verdict;
  }
  return std::nullopt;
}

/// The QP of the completion that the last call of the process gave it, even if that QP is destroyed. Else null.
const Qp* completed_last(const Process& process);

/// The sentence that says what the process last did.
std::string last_action_text(const Context& context, const Process& process);

/// "exited with 1", "was killed by SIGKILL" or "ended without a record", to follow the name of a process.
std::string ended_text(const Process& process);

/// Whether it had ended badly by then, or did soon after.
inline bool ended_badly_by(const Process& process, Time time) {
  return process.ended_badly() && process.end_time() < time + kLateNotice;
}

/// The processes that an error among `findings` is in, or has made fail or wait.
std::set<const Process*> affected_by_errors(const Findings& findings, bool (*counts)(const Finding&) = nullptr);

/// How long the process must have waited for something that cannot come, to be called stuck.
Time stuck_after(const Process& process);

/// A mistake that the trace suggests and cannot prove. It is for add_guess.
inline Finding guess(std::string cause, std::string fix) {
  return {.rule = Rule::EndedBadly, .cause = std::move(cause), .fix = std::move(fix), .likely = true};
}
/// For a process that ended badly with no failure: what it had just been told, or what it had waited for in vain.
Verdict why_it_gave_up(const Context& context, const Process& process);
/// If two of its threads take from one queue, so that one may have got what the other waited for.
Verdict competing_threads(const Context& context, const Process& process);
/// Adds what may be behind an error or a bad ending, if the last steps of its processes suggest anything.
void add_guess(const Context& context, Finding& finding);

std::vector<uint64_t> stack_in(const read::KeptValue& evidence);

/// Gives each finding its connections and its times, and sees whether it is over.
void date_symptoms(const Context& context, Findings& findings);
/// Takes in the times, counts and connections of a finding that is folded into `whole`, or is a repeat of it.
void add_to_incident(Finding& whole, const Finding& part, bool is_repeat);
/// Says which connections it hit and when, and mends the advice if it is over.
void describe_incident(const Context& context, Finding& finding);
/// Sets `over_since`, if the finding's process or its successor is seen to have got over it.
void see_whether_over(const Context& context, Finding& finding);
/// Whether the fault bears on that peer.
bool concerns(const model::Job& job, const model::PeerName& peer, const Finding& finding);

/// Makes one finding of each fault, whatever it led to.
Findings roots_of(const Context& context, Findings findings);
/// Counts the repeats of each fault as one finding, puts the findings in order, and words their headlines.
Findings finished(const Context& context, Findings roots);
/// The frames of the finding's stack, innermost first.
stacks::Frames frames_of(const Finding& finding, symbols::Symbolizer& symbolizer);
/// Adds the user's line, and for a standstill where each process is.
void add_places(const Context& context, Finding& finding);
/// Adds what the hosts of a finding's process and first culprit logged around the failure.
void add_kernel_lines(const Context& context, Finding& finding);

}  // namespace rdmatrace::rules
