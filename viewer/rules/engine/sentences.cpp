// From the roots of the graph of causes to what is printed: repeats are counted, and each finding gets its headline.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kConsequencesShown = 2;
/// More bad links than this are one fault of the fabric, such as a congested switch.
constexpr size_t kFabricFaultsShown = 3;

/// Findings with the same key are repeats: one fault of one line, in any process and with any numbers.
auto repeat_key(const Finding& finding, bool is_widespread) {
  struct Key {
    Rule rule;
    std::optional<Rule> underlying = {};
    Severity severity = Severity::Error;
    std::pair<std::string, uint64_t> line = {};  // A build id, and an offset in that module.
    Subject subject = {};
    std::vector<std::string_view> value_names = {};
    std::optional<std::pair<glossary::Topic, int>> error = {};
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr): on the compiler's own code.
  };
  if (is_widespread) return Key{finding.rule};
  Key key = {finding.rule, finding.underlying, finding.severity, {"", finding.at.site}};
  if (const read::Module* module = finding.process->trace->module_at(finding.at.site, finding.at.time))
    key.line = {module->identity(), finding.at.site - module->bias};
  if (finding.has(kOnePerSubject)) key.subject = finding.subject;
  if (finding.rule == Rule::Straggler) key.subject = finding.process;
  for (const NamedValue& value : finding.values) key.value_names.push_back(value.name);
  if (!finding.seen_values.empty()) key.error = {finding.seen_values.front().topic, finding.seen_values.front().number};
  return key;
}

void add_repeat(Finding& first, const Finding& repeat) {
  add_to_incident(first, repeat, true);
  first.count_is_partial = first.count_is_partial || repeat.count_is_partial;
  first.likewise.push_back(repeat.process);
  first.affected.insert(first.affected.end(), repeat.affected.begin(), repeat.affected.end());
  first.culprits->insert(first.culprits->end(), repeat.culprits->begin(), repeat.culprits->end());
  first.take_seen_values(repeat, true);
  first.links.insert(first.links.end(), repeat.links.begin(), repeat.links.end());
}

/// Where there are several processes, the culprit comes first: it is what an operator acts on.
std::string headline(const model::Job& job, const Finding& finding, const Processes& culprits) {
  std::string plain = symptom_and_reason(finding);
  const std::string own = process_text(*finding.process);
  if (!finding.act.empty() && !culprits.empty()) {
    const bool is_own = finding.symptom.empty() || culprits.front() == finding.process;
    return each_text(culprits) + " " + finding.act +
           (is_own ? "" : fmt::format("; as a result, in {}, {}", own, finding.symptom));
  }
  if ((job.processes().size() == 1 && !finding.process->rank()) || finding.severity == Severity::Note) return plain;
  // A link's fault is named by its host and port. The process that uses the port did nothing.
  if (culprits.empty() || (!finding.links.empty() && !finding.process->rank()))
    return finding.symptom.empty() ? plain : fmt::format("in {}, {}", own, plain);
  const std::string names = culprits.size() == 1 ? each_text(culprits) : processes_text(culprits);
  if (std::ranges::count(culprits, finding.process) != 0) return names + ": " + plain;
  return fmt::format("{} caused a failure in {}: {}", names, own, plain);
}

void write_sentences(const model::Job& job, Finding& finding) {
  Processes& culprits = *finding.culprits;
  for (Processes* some : {&culprits, &finding.likewise, &finding.affected}) {
    std::ranges::sort(*some, {}, &Process::index);
    some->erase(std::unique(some->begin(), some->end()), some->end());
    if (some != &culprits) std::erase(*some, finding.process);
  }
  finding.message = headline(job, finding, culprits);
  size_t shown = 0;
  for (const Consequence& each : finding.consequences) {
    if (each.symptom.empty() || shown++ >= kConsequencesShown) continue;
    finding.evidence.push_back(fmt::format(
        "as a result{}, {}", job.processes().size() > 1 ? ", in " + process_text(*each.process) : "", each.symptom));
  }
  if (!finding.likewise.empty() && finding.rule != Rule::StoodStill)
    finding.evidence.push_back("the same happened in " + processes_text(finding.likewise));

  const auto is_culprit = [&](const Process* each) {
    return std::ranges::binary_search(culprits, each->index, {}, &Process::index);
  };
  std::erase_if(finding.affected, is_culprit);
  if (culprits.empty() || finding.affected.empty()) return;
  Processes victims = finding.affected;
  if (!is_culprit(finding.process)) victims.push_back(finding.process);
  finding.evidence.push_back("affected, but not the cause: " + processes_text(victims));
}

}  // namespace

Findings finished(const Context& context, Findings roots) {
  std::set<const Process*> stopped_by_error;
  const auto went_on = [](const Finding& each) {
    return each.last_noticed() + kWindDown < each.process->last_progress;
  };
  for (Finding& root : roots) {
    add_guess(context, root);
    if (root.is_error() && !root.is_wait && !root.has(kVague) && !went_on(root)) stopped_by_error.insert(root.process);
  }
  std::ranges::stable_sort(roots, {}, [&](const Finding& each) {
    // A note says most if it suggests why a process ended badly.
    const int says_less = each.severity != Severity::Note        ? int{each.likely || each.has(kVague)}
                          : each.likely && each.has(kLeavesOpen) ? 0
                          : each.has(kCorrupts)                  ? 1
                          : each.has(kLeavesOpen)                ? 2
                                                                 : 3;
    const Time time = context.job.common_time(*each.process, each.noticed);
    return std::tuple(each.severity, each.over_since.has_value(),
                      each.is_error() && went_on(each) && stopped_by_error.contains(each.process), says_less,
                      each.has(kLatestFirst) ? read::kEndOfTime - time : time);
  });
  std::map<Rule, size_t> counts;
  for (const Finding& root : roots) ++counts[root.rule];
  const auto is_widespread = [&](const Finding& each) {
    return each.has(kFabricWide) && counts[each.rule] > kFabricFaultsShown;
  };
  Findings findings;
  std::map<decltype(repeat_key(roots.front(), false)), size_t> firsts;
  for (Finding& root : roots) {
    if (!root.culprits) root.culprits = Processes(root.has(kOwnFault) ? 1 : 0, root.process);
    if (root.severity == Severity::Note) root.culprits = Processes{};
    const auto [first, is_new] = firsts.try_emplace(repeat_key(root, is_widespread(root)), findings.size());
    if (is_new) {
      findings.push_back(std::move(root));
    } else {
      add_repeat(findings[first->second], root);
    }
  }
  for (Finding& finding : findings) {
    std::set<Link> seen;
    std::erase_if(finding.links, [&](const Link& link) { return !seen.insert(link).second; });
    if (is_widespread(finding) && seen.size() > 1) {
      finding.reason += fmt::format(", and so it is with {} more: look for a switch that they share", seen.size() - 1);
      finding.likely = true;
    }
    write_sentences(context.job, finding);
    describe_incident(context, finding);
    add_places(context, finding);
    add_kernel_lines(context, finding);
  }
  return findings;
}

}  // namespace rdmatrace::rules
