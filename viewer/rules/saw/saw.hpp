// `diagnose --saw`: from a message that the user saw to where its value came from.
#pragma once

#include "viewer/rules/engine/context.hpp"
#include "viewer/rules/saw/answer.hpp"

namespace rdmatrace::rules {

/// The address in a crash line, such as those of UCX, Open MPI, the JVM and the kernel.
std::optional<uint64_t> fault_address_in(std::string_view text);

Answer answer(const Context& context, const std::string& text, const std::vector<Finding>& findings);

}  // namespace rdmatrace::rules
