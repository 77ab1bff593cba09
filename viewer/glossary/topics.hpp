// The table of each topic. Outside the glossary, use terms().
#pragma once

#include "viewer/glossary/terms.hpp"

namespace rdmatrace::glossary {

std::span<const Term> errnos();
std::span<const Term> statuses();
std::span<const Term> cm_events();
std::span<const Term> async_events();
std::span<const Term> reject_reasons();
std::span<const Term> fields();

}  // namespace rdmatrace::glossary
