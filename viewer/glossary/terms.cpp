#include "viewer/glossary/terms.hpp"

#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {

std::span<const Term> terms(Topic topic) {
  switch (topic) {
    case Topic::Errno: return errnos();
    case Topic::Status: return statuses();
    case Topic::CmEvent: return cm_events();
    case Topic::AsyncEvent: return async_events();
    case Topic::RejectReason: return reject_reasons();
    case Topic::Field: return fields();
    case Topic::Rule: break;
  }
  return {};
}

const Term* find(Topic topic, int number) {
  if (number == no_number) return nullptr;
  for (const Term& term : terms(topic)) {
    if (term.number == number) return &term;
  }
  return nullptr;
}

const Term* find(Topic topic, std::string_view name) {
  for (const Term& term : terms(topic)) {
    if (term.name == name) return &term;
  }
  return nullptr;
}

}  // namespace rdmatrace::glossary
