// Runs every rule over a job.
#pragma once

#include "viewer/rules/finding.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::rules {

/// Where a message that the user saw came from.
struct Answer {
  std::string question;
  std::string value;  // What the message was taken to mean, such as "ENOSPC". Empty if nothing.
  std::string answer;
  bool found = false;
  bool is_cause = false;
  std::string_view rule;  // Of the finding that it belongs to, if any.
};

struct Diagnosis {
  std::vector<Finding> findings;  // Errors, warnings, then notes; of each, the root cause first.
  std::optional<Answer> saw;

  [[nodiscard]] bool has_error() const { return !findings.empty() && findings.front().severity == Severity::Error; }
};

Diagnosis diagnose(const model::Job& job, symbols::Symbolizer& symbolizer, const std::optional<std::string>& saw = {});

}  // namespace rdmatrace::rules
