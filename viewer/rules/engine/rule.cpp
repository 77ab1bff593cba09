#include "viewer/rules/engine/rule.hpp"

#include <algorithm>

namespace rdmatrace::rules {
namespace {

constexpr RuleInfo kRules[] = {
#define RULE(name, id, severity, traits, ...) {id, Severity::severity, traits},
#include "viewer/rules/engine/rules.def"
};

constexpr glossary::Term kTerms[] = {
#define RULE(name, id, severity, traits, hooks, meaning, advice) \
  {glossary::Topic::Rule, id, glossary::no_number, "", meaning, advice},
#include "viewer/rules/engine/rules.def"
};

}  // namespace

const RuleInfo& info(Rule rule) { return kRules[static_cast<size_t>(rule)]; }

std::optional<Rule> rule_named(std::string_view id) {
  const auto* found =
      std::find_if(std::begin(kRules), std::end(kRules), [&](const RuleInfo& rule) { return rule.id == id; });
  return found != std::end(kRules) ? std::optional(static_cast<Rule>(found - kRules)) : std::nullopt;
}

std::span<const glossary::Term> rule_terms() { return kTerms; }

}  // namespace rdmatrace::rules
