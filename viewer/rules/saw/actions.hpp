// Calls as people name them. An action is a verb and its object, so "Unable to create verbs CQ", "CQ creation failed"
// and ibv_create_cq_ex are all "create cq".
#pragma once

#include "viewer/rules/saw/words.hpp"

namespace rdmatrace::rules::saw {

/// The action of a function such as ibv_reg_mr_iova2.
std::string action_of(std::string_view call);

/// The actions of traced calls that a line names, by the function's name or in prose.
std::vector<std::string> actions_in(const Words& words);

}  // namespace rdmatrace::rules::saw
