// What the constants of RDMA and the rules of `diagnose` mean, for `explain`, `--saw` and the rules' man page.
#pragma once

#include <span>
#include <string_view>

namespace rdmatrace::glossary {

enum class Topic { Errno, Status, CmEvent, AsyncEvent, RejectReason, Field, Rule };

// The `number` of fields and rules, which have none.
inline constexpr int no_number = -1;

struct Term {
  Topic topic;
  std::string_view name;  // The constant, field or rule id.
  int number;
  std::string_view printed;  // Exactly what programs print for it. Empty for fields and rules.
  std::string_view meaning;  // For a field: when it is valid.
  std::string_view advice;   // What to check, or what to use instead.
};

// Empty for Topic::Rule: rules::rule_terms has those.
std::span<const Term> terms(Topic topic);

// Both give null for an unknown term. Names match exactly.
const Term* find(Topic topic, int number);
const Term* find(Topic topic, std::string_view name);

}  // namespace rdmatrace::glossary
