// From one finding per symptom to one per fault.
#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>

#include "viewer/base/ranges.hpp"
#include "viewer/rules/rules.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kConsequencesShown = 2;
constexpr size_t kSightingsKept = 32;
constexpr size_t kNamesShown = 3;
constexpr ptrdiff_t kPathsShown = 3;

/// Of several views of one fault, the lowest tells it best.
auto clarity(const Finding& finding) {
  const bool is_fuller = finding.rule == "null-dereference" || finding.rule == "peer-gone";
  return std::tuple(finding.severity, !is_fuller, finding.likely, finding.is_wait, finding.noticed);
}

bool is_vague(const Finding& finding) {
  return finding.likely || finding.rule == "unexplained" || finding.rule == "hang" || finding.rule == "crash";
}

/// Each finding's parent is the one that it is a view or a consequence of, or else itself.
class Causes {
 public:
  explicit Causes(const Findings& findings) : findings_(findings), parents_(findings.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (size_t index = 0; index < findings.size(); ++index) note(index);
    // Whoever is killed is in the middle of something. If a peer missed it, the death is the fault.
    std::map<const Process*, size_t> deaths;
    for (size_t index = 0; index < findings.size(); ++index) {
      if (findings[index].rule == "peer-gone" && !findings[index].is_untimed)
        deaths.try_emplace(findings[index].blames, index);
    }
    for (size_t index = 0; index < findings.size(); ++index) {
      const auto death = findings[index].is_untimed ? deaths.find(findings[index].process) : deaths.end();
      if (death != deaths.end()) join(index, death->second);
    }
    for (size_t index = 0; index < findings.size(); ++index) {
      if (!findings[index].identity.empty()) join(index, by_identity_[findings[index].identity]);
    }
    // Waits last: where a failure and a wait blame each other, the failure is the cause.
    for (const bool waits : {false, true}) {
      for (size_t index = 0; index < findings.size(); ++index) {
        if (findings[index].is_wait == waits && findings[index].severity != Severity::Note) follow(index, waits);
      }
    }
  }

  size_t root_of(size_t index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

 private:
  void note(size_t index) {
    const Finding& finding = findings_[index];
    const auto keep = [&](auto& map, const auto& key, const auto& is_better) {
      const auto [entry, is_new] = map.try_emplace(key, index);
      if (!is_new && is_better(findings_[entry->second])) entry->second = index;
    };
    const auto is_earlier = [&](const Finding& other) { return finding.noticed < other.noticed; };
    if (!finding.identity.empty())
      keep(by_identity_, finding.identity, [&](const Finding& other) { return clarity(finding) < clarity(other); });
    if (finding.severity != Severity::Error) return;
    if (finding.qp != nullptr) keep(by_qp_, finding.qp, is_earlier);
    // An error that the process worked on after is not why it stopped. Receives may be posted after a failure.
    const bool was_last =
        finding.noticed + 100 * kMillisecond >= finding.process->last_progress || finding.rule == "null-dereference";
    if (was_last) keep(by_process_, finding.process, is_earlier);
    for (const Process* sufferer : finding.sufferers) by_process_.try_emplace(sufferer, index);
  }

  void join(size_t index, size_t cause) { parents_[root_of(index)] = root_of(cause); }

  void follow(size_t index, bool may_follow_waits) {
    const Finding& finding = findings_[index];
    const auto join_to = [&](const auto& map, const auto& key) {
      const auto entry = map.find(key);
      if (entry == map.end() || root_of(entry->second) == root_of(index)) return false;
      const Finding& cause = findings_[entry->second];
      // Only a process that is gone can have been ended by its own wait.
      const bool may_be_wait = may_follow_waits || finding.rule == "peer-gone" || finding.rule == "crash";
      const bool is_later =
          cause.process == finding.process && cause.noticed > finding.noticed && cause.qp == finding.qp;
      if (cause.severity != Severity::Error || (cause.is_wait && !may_be_wait) || is_later) return false;
      join(index, entry->second);
      return true;
    };
    if (root_of(index) != index) return;
    if (!join_to(by_identity_, finding.blames_identity) && !join_to(by_qp_, finding.blames_qp))
      join_to(by_process_, finding.blames);
  }

  const Findings& findings_;
  std::vector<size_t> parents_;
  std::map<std::string, size_t> by_identity_;
  std::map<const Qp*, size_t> by_qp_;
  std::map<const Process*, size_t> by_process_;
};

void take_sightings(Finding& into, const Finding& from, bool keep_standing) {
  for (Sighting sighting : from.sightings) {
    const auto is_same = [&](const Sighting& other) {
      return other.topic == sighting.topic && other.number == sighting.number;
    };
    if (into.sightings.size() == kSightingsKept || std::any_of(into.sightings.begin(), into.sightings.end(), is_same))
      continue;
    sighting.is_cause = sighting.is_cause && keep_standing;
    into.sightings.push_back(std::move(sighting));
  }
}

Findings fold_consequences(Findings& findings) {
  Causes causes(findings);
  std::vector<size_t> shown(findings.size());
  for (size_t index = 0; index < findings.size(); ++index) {
    Finding& root = findings[causes.root_of(index)];
    const Finding& other = findings[index];
    if (&root == &other) continue;
    take_sightings(root, other, other.identity == root.identity && !other.identity.empty());
    if (other.severity == Severity::Note || (other.is_untimed && other.process == root.blames)) continue;
    root.sufferers.push_back(other.process);
    root.sufferers.insert(root.sufferers.end(), other.sufferers.begin(), other.sufferers.end());
    const bool is_same_call = root.rule == "null-dereference" && other.identity == root.identity;
    if (is_same_call || shown[causes.root_of(index)]++ >= kConsequencesShown) continue;
    // The symptom is what comes before the first colon. For a reject, the reason comes after it.
    const std::string symptom =
        other.rule == "cm-rejected" ? other.message : other.message.substr(0, other.message.find(": "));
    const bool names_itself = other.process == root.process || symptom.starts_with(process_text(*other.process));
    root.evidence.push_back(
        fmt::format("as a result{}, {}", names_itself ? "" : " in " + process_text(*other.process), symptom));
  }
  Findings roots;
  for (size_t index = 0; index < findings.size(); ++index) {
    if (causes.root_of(index) == index) roots.push_back(std::move(findings[index]));
  }
  return roots;
}

/// The same for findings that differ only in their numbers, and in where their program was loaded.
std::string shape_of(const Finding& finding) {
  const read::Module* module = finding.process->trace->module_at(finding.at.site, finding.at.time);
  std::string words = finding.is_wait ? "" : finding.message;
  const std::string name = process_text(*finding.process);
  if (const size_t at = words.find(name); at != std::string::npos) words.erase(at, name.size());
  // Hex digits go too, which blurs words but keeps them apart.
  std::erase_if(words, [](unsigned char c) { return std::isxdigit(c) != 0; });
  const bool has_culprit = finding.rule == "peer-gone" || finding.rule == "peer-silent" ||
                           finding.rule == "port-down" || finding.rule == "path-lost";
  return fmt::format(
      "{} {} {} {} {} {}", finding.rule, name_of(finding.severity), module != nullptr ? module->build_id : "",
      finding.at.site - (module != nullptr ? module->bias : 0), has_culprit ? finding.identity : "", words);
}

Findings fold_repeats(Findings& findings) {
  Findings folded;
  std::map<std::string, size_t> by_shape;
  const auto is_path = [](const Finding& finding) { return finding.rule == "path-lost"; };
  // Many paths that fail together are one failure of the fabric.
  const bool is_widespread = std::count_if(findings.begin(), findings.end(), is_path) > kPathsShown;
  for (Finding& finding : findings) {
    const auto [entry, is_new] =
        by_shape.try_emplace(is_widespread && is_path(finding) ? "paths" : shape_of(finding), folded.size());
    if (is_new) {
      folded.push_back(std::move(finding));
      continue;
    }
    Finding& first = folded[entry->second];
    first.count += finding.count;
    first.likewise.push_back(finding.process);
    first.sufferers.insert(first.sufferers.end(), finding.sufferers.begin(), finding.sufferers.end());
    take_sightings(first, finding, true);
  }
  return folded;
}

void tidy(std::vector<const Process*>& processes, const Finding& finding) {
  std::sort(processes.begin(), processes.end(), [](const Process* a, const Process* b) { return a->index < b->index; });
  processes.erase(std::unique(processes.begin(), processes.end()), processes.end());
  std::erase(processes, finding.process);
}

/// "ranks 0-1, 3", and by name those that have no rank.
std::string processes_text(const std::vector<const Process*>& processes) {
  std::set<int> ranks;
  std::vector<std::string> names;
  size_t unnamed = 0;
  for (const Process* process : processes) {
    if (const std::optional<int> rank = process->rank()) {
      ranks.insert(*rank);
    } else if (names.size() < kNamesShown) {
      names.push_back(process_text(*process));
    } else {
      ++unnamed;
    }
  }
  if (!ranks.empty())
    names.insert(names.begin(),
                 (ranks.size() == 1 ? "rank " : "ranks ") + base::ranges_text({ranks.begin(), ranks.end()}));
  if (unnamed != 0) names.push_back(fmt::format("{} more", unnamed));
  return list_text(names);
}

void name_others(Finding& finding) {
  tidy(finding.likewise, finding);
  tidy(finding.sufferers, finding);
  if (!finding.likewise.empty()) finding.evidence.push_back("the same happened in " + processes_text(finding.likewise));
  const bool is_witness = finding.blames != nullptr && finding.blames != finding.process;
  if (is_witness) std::erase(finding.sufferers, finding.blames);
  std::vector<const Process*> all = finding.sufferers;
  if (is_witness) all.push_back(finding.process);
  if (all.size() > 1 || (!finding.sufferers.empty() && all.front()->rank()))
    finding.evidence.push_back(processes_text(all) + " only suffered from it");
}

}  // namespace

void fold(Findings& findings) {
  findings = fold_consequences(findings);
  std::stable_sort(findings.begin(), findings.end(), [](const Finding& a, const Finding& b) {
    return std::tuple(a.severity, is_vague(a), a.noticed) < std::tuple(b.severity, is_vague(b), b.noticed);
  });
  findings = fold_repeats(findings);
  for (Finding& finding : findings) name_others(finding);
}

}  // namespace rdmatrace::rules
