#pragma once

#include <string>
#include <vector>

#include "viewer/glossary/terms.hpp"
#include "viewer/model/job.hpp"

namespace rdmatrace::rules {

enum class Severity { Error, Warning, Note };

constexpr std::string_view name_of(Severity severity) {
  return severity == Severity::Error ? "error" : severity == Severity::Warning ? "warning" : "note";
}

/// A value that the program was given and may have printed.
struct Sighting {
  glossary::Topic topic;
  int number;
  std::string origin;  // A sentence that says where it came from.
  bool is_cause;       // As opposed to a consequence, a wrong label or a leftover.
};

/// Its text is safe to print.
struct Finding {
  std::string_view rule = {};
  std::string message = {};
  std::string cause = {};
  std::vector<std::string> evidence = {};
  std::string fix = {};
  bool likely = false;  // The trace points to this cause without proving it.
  Severity severity = Severity::Error;

  const model::Process* process = nullptr;
  model::Moment at = {};             // Its site is 0 if no one line is to blame.
  std::vector<uint64_t> stack = {};  // Return addresses, innermost first.
  const model::Qp* qp = nullptr;     // The connection that broke, if one did.
  uint64_t count = 1;
  bool injected = false;
  std::vector<const model::Process*> sufferers = {};  // Others that failed or waited because of it.
  std::vector<const model::Process*> likewise = {};   // Others with the same fault of their own.
  std::vector<Sighting> sightings = {};

  // For folding.
  std::string identity = {};               // Findings that share one are views of the same fault.
  const model::Process* blames = nullptr;  // If that process has a fault of its own, this one follows from it.
  const model::Qp* blames_qp = nullptr;    // Likewise, for a failure of that QP.
  std::string blames_identity = {};        // Or it follows from the finding that has this one.
  model::Time noticed = 0;                 // When its symptom showed, on its own host's clock.
  bool is_wait = false;                    // It explains a process that was left waiting.
  bool is_untimed = false;                 // That process was killed, perhaps the moment that it began to wait.
};

}  // namespace rdmatrace::rules
