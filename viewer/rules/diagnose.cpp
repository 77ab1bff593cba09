#include "viewer/rules/diagnose.hpp"

#include "viewer/rules/engine/fold.hpp"
#include "viewer/rules/engine/kernel_lines.hpp"
#include "viewer/rules/engine/sentences.hpp"
#include "viewer/rules/saw/saw.hpp"

namespace rdmatrace::rules {

#define CHECK(function) std::unique_ptr<Check> function();
#define FIND(function) void function(const Context& context, Findings& findings);
#include "viewer/rules/engine/rules.def"

namespace {

/// A program that finds its data wrong exits or aborts with no RDMA failure, and then advice on buffers bears on that.
void drop_unasked_advice(Findings& findings) {
  const auto gave_up = [](const Finding& finding) {
    return (finding.rule == Rule::EndedBadly || finding.rule == Rule::Crash) && finding.process->fate() == Fate::GaveUp;
  };
  const auto has_cause = [](const Finding& finding) {
    return finding.severity == Severity::Error && finding.rule != Rule::Crash;
  };
  const bool may_be_bad_data = std::ranges::any_of(findings, gave_up) && std::ranges::none_of(findings, has_cause);
  std::erase_if(findings, [&](const Finding& finding) {
    return finding.has(kAdvice) && !(may_be_bad_data && finding.has(kCorrupts));
  });
}

}  // namespace

Diagnoser::Diagnoser() {
#define CHECK(function) checks_.push_back(function());
#include "viewer/rules/engine/rules.def"
}

model::LoadOptions Diagnoser::watching(model::LoadOptions options) const {
  for (const auto& check : checks_) check->attach(options.observers);
  return options;
}

Diagnosis Diagnoser::diagnose(const model::Job& job, symbols::Symbolizer& symbolizer, const DiagnoseOptions& options) {
  const saw::Questions questions(options.saw, options.saw_log);
  const Context context = {job, symbolizer, checks_, options.hang_after, questions.fault_address()};
  Diagnosis diagnosis;
  Findings& findings = diagnosis.findings;
  auto next_check = checks_.begin();
#define CHECK(function) (*next_check++)->report(context, findings);
#define FIND(function) function(context, findings);
#include "viewer/rules/engine/rules.def"
  if (!options.advice) drop_unasked_advice(findings);
  const Findings unfolded = questions.any() ? findings : Findings{};
  fold(job, findings);
  for (Finding& finding : findings) {
    write_sentences(job, finding);
    add_kernel_lines(context, finding);
  }
  if (questions.any()) {
    saw::Search search(job, unfolded, findings);
    if (questions.line) diagnosis.saw = saw::answer_line(context, search, *questions.line).answer;
    if (questions.log != nullptr) diagnosis.saw_log = saw::answer_log(context, search, *questions.log);
  }
  // After folding, so that the consequences of an ignored finding do not come up in its place.
  std::erase_if(findings, [&](const Finding& finding) {
    const bool is_ignored = options.ignored.contains(finding.rule);
    diagnosis.ignored += is_ignored && finding.severity != Severity::Note ? 1 : 0;
    return is_ignored;
  });
  return diagnosis;
}

}  // namespace rdmatrace::rules
