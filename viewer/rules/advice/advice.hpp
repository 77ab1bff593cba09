// The base of the checks that give advice.
#pragma once

#include <set>

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// Keeps one finding for each rule and line of each process.
class Advice : public Check {
 public:
  void report(const Context& /*context*/, Findings& findings) override {
    findings.insert(findings.end(), found_.begin(), found_.end());
  }

 protected:
  /// True the first time that it is asked for these, and then the caller must `advise`.
  bool is_first(Rule rule, const Process& process, Moment at) {
    if (process_ != &process) lines_.clear();
    process_ = &process;
    return lines_.size() < kMostPerProcess && lines_.emplace(rule, at.site).second;
  }

  void advise(const Process& process, Moment at, Finding finding) {
    finding.process = &process;
    finding.at = at;
    finding.noticed = at.time;
    found_.push_back(std::move(finding));
  }

 private:
  static constexpr size_t kMostPerProcess = 8;

  const Process* process_ = nullptr;  // The one that is being read.
  std::set<std::pair<Rule, uint64_t>> lines_;
  Findings found_;
};

}  // namespace rdmatrace::rules
