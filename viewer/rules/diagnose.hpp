// Runs every rule over a job.
#pragma once

#include <functional>
#include <set>

#include "viewer/model/peer_name.hpp"
#include "viewer/rules/engine/context.hpp"
#include "viewer/rules/saw/answer.hpp"
#include "viewer/rules/saw/log.hpp"

namespace rdmatrace::rules {

struct DiagnoseOptions {
  std::optional<std::string> saw = {};
  std::optional<rules::saw::Log> saw_log = {};
  std::optional<model::Time> hang_after = {};
  std::set<Rule> ignored = {};
  bool advice = false;
  std::optional<bool> time_of_day = {};  // If unset, it is given for a live or long run.
  std::optional<model::PeerName> peer = {};
  /// Chooses among the faults, before their repeats are counted. If it is set, the traces are not read again.
  std::function<bool(const Finding&)> wanted = {};
};

struct Diagnosis {
  Findings findings;  // Errors, warnings, then notes; of each, the root cause first.
  std::optional<Answer> saw;
  std::optional<LogAnswers> saw_log;
  size_t ignored = 0;  // Errors and warnings that the user asked to leave out.
  bool shows_time_of_day = false;

  [[nodiscard]] bool has_error() const { return !findings.empty() && findings.front().severity == Severity::Error; }
};

/// Make it first, read the job with the options that `watching` returns, and then diagnose that job.
class Diagnoser {
 public:
  Diagnoser();

  /// `options`, with every check among its observers.
  [[nodiscard]] model::LoadOptions watching(model::LoadOptions options);
  [[nodiscard]] const stats::Pauses& pauses() const { return pauses_; }
  [[nodiscard]] const stats::Latencies& latencies() const { return latencies_; }

  Diagnosis diagnose(const model::Job& job, symbols::Symbolizer& symbolizer, const DiagnoseOptions& options = {});

 private:
  std::vector<std::unique_ptr<Check>> checks_;
  stats::Pauses pauses_{kRepeatsThatShowAHabit};
  stats::Latencies latencies_;
};

}  // namespace rdmatrace::rules
