// From one finding per symptom to one per fault. It goes by the rules' traits and the findings' fields alone.
#include "viewer/rules/engine/fold.hpp"

#include <algorithm>
#include <numeric>

#include "viewer/rules/engine/thresholds.hpp"

namespace rdmatrace::rules {
namespace {

using model::Process;
using model::Qp;

constexpr size_t kConsequencesKept = 4096;
constexpr size_t kSightingsKept = 32;
constexpr ptrdiff_t kFabricFaultsShown = 3;

bool has_subject(const Finding& finding) { return !std::holds_alternative<std::monostate>(finding.subject); }

model::Time time_of(const model::Job& job, const Finding& finding) {
  return job.common_time(*finding.process, finding.noticed);
}

/// A forest in which each finding's parent is the finding that it is a view or a consequence of.
class Causes {
 public:
  Causes(const model::Job& job, const Findings& findings) : job_(job), findings_(findings), parents_(findings.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (size_t index = 0; index < findings.size(); ++index) add_to_indexes(index);
    join_waits_of_the_killed();
    for (size_t index = 0; index < findings.size(); ++index) {
      if (has_subject(findings[index])) join(index, by_subject_[findings[index].subject]);
    }
    // Waits go last: where a failure and a wait blame each other, the failure is the cause.
    for (const bool waits : {false, true}) {
      for (size_t index = 0; index < findings.size(); ++index) {
        if (findings[index].is_wait == waits && findings[index].severity != Severity::Note) follow_blame(index);
      }
    }
  }

  size_t root_of(size_t index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

 private:
  /// Of several views of one fault, the one with the lowest value is shown.
  [[nodiscard]] auto preference(const Finding& finding) const {
    return std::tuple(finding.severity, !finding.has(kTellsMost), finding.likely, !finding.symptom.empty(),
                      finding.is_wait, time_of(job_, finding));
  }

  void add_to_indexes(size_t index) {
    const Finding& finding = findings_[index];
    const auto keep = [&](auto& map, const auto& key, const auto& is_better_than) {
      const auto [entry, is_new] = map.try_emplace(key, index);
      if (!is_new && is_better_than(findings_[entry->second])) entry->second = index;
    };
    const auto is_earlier = [&](const Finding& other) { return time_of(job_, finding) < time_of(job_, other); };
    if (has_subject(finding))
      keep(by_subject_, finding.subject, [&](const Finding& other) { return preference(finding) < preference(other); });
    if (finding.severity != Severity::Error) return;
    if (finding.qp != nullptr) keep(by_qp_, finding.qp, is_earlier);
    // A process that worked on after an error did not stop because of it. A finding that reports a process's end cannot
    // be the cause of that end.
    const bool was_last = finding.last_noticed() + kWindDown >= finding.process->last_progress || finding.has(kIsCrash);
    if (was_last && !(finding.has(kIsEnding) && finding.blames == finding.process))
      keep(by_process_, finding.process, is_earlier);
    for (const Process* sufferer : finding.sufferers) by_sufferer_.emplace(sufferer, index);
  }

  /// A killed process usually has a wait outstanding. If a peer reports its death, that wait is folded into the death.
  void join_waits_of_the_killed() {
    std::map<const Process*, size_t> deaths;
    for (size_t index = 0; index < findings_.size(); ++index) {
      if (findings_[index].has(kIsEnding) && !findings_[index].is_cut_short)
        deaths.try_emplace(findings_[index].blames, index);
    }
    for (size_t index = 0; index < findings_.size(); ++index) {
      const auto death = findings_[index].is_cut_short ? deaths.find(findings_[index].process) : deaths.end();
      if (death != deaths.end()) join(index, death->second);
    }
  }

  void join(size_t index, size_t cause) { parents_[root_of(index)] = root_of(cause); }

  void follow_blame(size_t index) {
    const Finding& finding = findings_[index];
    const auto join_to = [&](const auto& map, const auto& key) {
      for (auto [entry, end] = map.equal_range(key); entry != end; ++entry) {
        if (root_of(entry->second) == root_of(index) || !may_follow(finding, findings_[entry->second])) continue;
        join(index, entry->second);
        return true;
      }
      return false;
    };
    if (root_of(index) != index || join_to(by_subject_, finding.blames_subject) || join_to(by_qp_, finding.blames_qp) ||
        join_to(by_process_, finding.blames) || join_to(by_sufferer_, finding.blames))
      return;
    const bool is_own_fault = !finding.is_wait && finding.culprits == Processes{finding.process};
    if (finding.has(kFollowsJobsEnd) && finding.blames != finding.process && !is_own_fault)
      join_to(by_sufferer_, finding.process);
  }

  [[nodiscard]] bool may_follow(const Finding& finding, const Finding& cause) const {
    if (cause.severity != Severity::Error) return false;
    if (cause.is_wait) return finding.is_wait || finding.has(kMayFollowWait);
    // The peer exited long after this wait began, so the exit did not cause the wait.
    const bool only_ended = cause.has(kMayFollowWait) && cause.blames == cause.process;
    if (only_ended && finding.is_wait && !finding.has(kIsEnding) && finding.blames == cause.process) return false;
    // A rank's end explains only what failed after it. A wait has no such moment: it may have begun before.
    const bool is_own_end = cause.has(kIsEnding) && cause.blames == cause.process;
    if (cause.process == finding.process)
      return cause.noticed <= finding.noticed || (cause.qp != finding.qp && (!is_own_end || finding.is_wait));
    return !is_own_end || finding.is_wait || time_of(job_, finding) + kEndedTogether >= time_of(job_, cause);
  }

  const model::Job& job_;
  const Findings& findings_;
  std::vector<size_t> parents_;
  std::map<Subject, size_t> by_subject_;
  std::map<const Qp*, size_t> by_qp_;
  std::map<const Process*, size_t> by_process_;        // The error that stopped it.
  std::multimap<const Process*, size_t> by_sufferer_;  // The errors of other processes that affected it.
};

void take_sightings(Finding& into, const Finding& from, bool is_same_fault) {
  for (Sighting sighting : from.sightings) {
    const auto is_same = [&](const Sighting& other) {
      return other.topic == sighting.topic && other.number == sighting.number;
    };
    if (into.sightings.size() == kSightingsKept || std::any_of(into.sightings.begin(), into.sightings.end(), is_same))
      continue;
    sighting.is_cause = sighting.is_cause && is_same_fault;
    into.sightings.push_back(std::move(sighting));
  }
}

void append(Processes& into, const Processes& from) { into.insert(into.end(), from.begin(), from.end()); }

Findings fold_consequences(const model::Job& job, Findings& findings) {
  Causes causes(job, findings);
  for (size_t index = 0; index < findings.size(); ++index) {
    Finding& root = findings[causes.root_of(index)];
    const Finding& other = findings[index];
    if (&root == &other) continue;
    const bool is_same_fault = has_subject(other) && other.subject == root.subject;
    take_sightings(root, other, is_same_fault);
    if (other.severity == Severity::Note || (other.is_cut_short && other.process == root.blames)) continue;
    root.sufferers.push_back(other.process);
    append(root.sufferers, other.sufferers);
    // A crash on a NULL already tells of the call that returned it.
    if ((root.has(kIsCrash) && is_same_fault) || root.consequences.size() == kConsequencesKept) continue;
    root.consequences.push_back({other.process, other.qp, other.at,
                                 other.has(kReasonIsSymptom) ? other.symptom + ": " + other.reason : other.symptom});
  }
  Findings roots;
  for (size_t index = 0; index < findings.size(); ++index) {
    if (causes.root_of(index) == index) roots.push_back(std::move(findings[index]));
  }
  return roots;
}

/// Findings with the same key are repeats: one fault of one line, in any process and with any numbers.
struct RepeatKey {
  Rule rule;
  std::optional<Rule> underlying = {};
  Severity severity = Severity::Error;
  std::string build_id = {};
  uint64_t offset = 0;  // Of the call site, within its module.
  Subject subject = {};
  std::vector<std::string_view> value_names = {};
  std::optional<std::pair<glossary::Topic, int>> error = {};

  bool operator<(const RepeatKey& other) const {
    const auto parts = [](const RepeatKey& key) {
      return std::tie(key.rule, key.underlying, key.severity, key.build_id, key.offset, key.subject, key.value_names,
                      key.error);
    };
    return parts(*this) < parts(other);
  }
};

RepeatKey repeat_key(const Finding& finding) {
  RepeatKey key = {finding.rule, finding.underlying, finding.severity};
  const read::Module* module = finding.process->trace->module_at(finding.at.site, finding.at.time);
  if (module != nullptr) key.build_id = module->identity();
  key.offset = finding.at.site - (module != nullptr ? module->bias : 0);
  if (finding.has(kOnePerSubject)) key.subject = finding.subject;
  for (const NamedValue& value : finding.values) key.value_names.push_back(value.name);
  if (!finding.sightings.empty()) key.error = {finding.sightings.front().topic, finding.sightings.front().number};
  return key;
}

Findings fold_repeats(Findings& findings) {
  const auto is_fabric = [](const Finding& finding) { return finding.has(kFabricWide); };
  const bool is_widespread = std::count_if(findings.begin(), findings.end(), is_fabric) > kFabricFaultsShown;
  Findings folded;
  std::map<RepeatKey, size_t> firsts;
  for (Finding& finding : findings) {
    const RepeatKey key = is_widespread && is_fabric(finding) ? RepeatKey{finding.rule} : repeat_key(finding);
    const auto [entry, is_new] = firsts.try_emplace(key, folded.size());
    if (is_new) {
      folded.push_back(std::move(finding));
      continue;
    }
    Finding& first = folded[entry->second];
    first.count += finding.count;
    first.count_is_partial = first.count_is_partial || finding.count_is_partial;
    first.likewise.push_back(finding.process);
    append(first.sufferers, finding.sufferers);
    if (first.culprits && finding.culprits) append(*first.culprits, *finding.culprits);
    take_sightings(first, finding, true);
  }
  return folded;
}

void sort_and_drop_doubles(Processes& processes) {
  std::sort(processes.begin(), processes.end(), [](const Process* a, const Process* b) { return a->index < b->index; });
  processes.erase(std::unique(processes.begin(), processes.end()), processes.end());
}

Processes culprits_of(const Finding& finding) {
  if (finding.severity == Severity::Note) return {};
  return finding.culprits.value_or(finding.has(kOwnFault) ? Processes{finding.process} : Processes{});
}

}  // namespace

void fold(const model::Job& job, Findings& findings) {
  findings = fold_consequences(job, findings);
  for (Finding& finding : findings) finding.culprits = culprits_of(finding);
  const auto place = [&](const Finding& finding) {
    return std::tuple(finding.severity, finding.likely || finding.has(kVague), time_of(job, finding));
  };
  std::stable_sort(findings.begin(), findings.end(),
                   [&](const Finding& a, const Finding& b) { return place(a) < place(b); });
  findings = fold_repeats(findings);
  for (Finding& finding : findings) {
    if (finding.culprits) sort_and_drop_doubles(*finding.culprits);
    for (Processes* others : {&finding.likewise, &finding.sufferers}) {
      sort_and_drop_doubles(*others);
      std::erase(*others, finding.process);
    }
  }
}

}  // namespace rdmatrace::rules
