#include "viewer/rules/engine/sentences.hpp"

#include <algorithm>

#include "viewer/rules/engine/phrases.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kConsequencesShown = 2;

std::string culprits_text(const Processes& culprits) {
  return culprits.size() == 1 ? process_text(*culprits.front()) : processes_text(culprits);
}

/// Where there are several processes, the culprit comes first: it is what an operator acts on.
std::string headline(const model::Job& job, const Finding& finding, const Processes& culprits) {
  std::string plain = symptom_and_reason(finding);
  const bool is_alone = job.processes().size() == 1 && !finding.process->rank();
  if (!finding.act.empty() && !culprits.empty()) {
    std::string lead = (culprits.size() > 1 ? "each of " : "") + culprits_text(culprits) + " " + finding.act;
    if (finding.symptom.empty() || culprits.front() == finding.process) return lead;
    return fmt::format("{}; as a result, in {}, {}", lead, process_text(*finding.process), finding.symptom);
  }
  if (is_alone || finding.severity == Severity::Note) return plain;
  if (culprits.empty())
    return finding.symptom.empty() ? plain : fmt::format("in {}, {}", process_text(*finding.process), plain);
  if (std::count(culprits.begin(), culprits.end(), finding.process) != 0) return culprits_text(culprits) + ": " + plain;
  return fmt::format("{} caused a failure in {}: {}", culprits_text(culprits), process_text(*finding.process), plain);
}

}  // namespace

std::string symptom_and_reason(const Finding& finding) {
  if (finding.symptom.empty() || finding.reason.empty()) return finding.symptom + finding.reason;
  return finding.symptom + (finding.symptom_misleads ? ", but " : ": ") + finding.reason;
}

void write_sentences(const model::Job& job, Finding& finding) {
  const Processes culprits = finding.culprits.value_or(Processes{});
  finding.message = headline(job, finding, culprits);
  size_t shown = 0;
  for (const Consequence& each : finding.consequences) {
    if (each.symptom.empty() || shown++ >= kConsequencesShown) continue;
    finding.evidence.push_back(fmt::format(
        "as a result{}, {}", job.processes().size() > 1 ? ", in " + process_text(*each.process) : "", each.symptom));
  }
  if (!finding.likewise.empty()) finding.evidence.push_back("the same happened in " + processes_text(finding.likewise));

  const auto is_culprit = [&](const Process* process) {
    return std::binary_search(culprits.begin(), culprits.end(), process,
                              [](const Process* a, const Process* b) { return a->index < b->index; });
  };
  std::erase_if(finding.sufferers, is_culprit);
  if (culprits.empty() || finding.sufferers.empty()) return;
  Processes victims = finding.sufferers;
  if (!is_culprit(finding.process)) victims.push_back(finding.process);
  finding.evidence.push_back("affected, but not the cause: " + processes_text(victims));
}

}  // namespace rdmatrace::rules
