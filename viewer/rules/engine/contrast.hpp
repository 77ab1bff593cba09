// What sets the instance that failed apart from those that worked. It is evidence where no cause is found, and never a
// cause itself.
#pragma once

#include <map>
#include <span>

#include "viewer/rules/engine/phrases.hpp"

namespace rdmatrace::rules {

/// The settings of one instance, by name, as text that is safe to print.
using Features = std::map<std::string, std::string>;

/// A call's arguments, without the addresses and keys, which differ every time.
Features features_of(const Value& args);
Features features_of(const Qp& qp);

/// At most three lines, each on a feature that is the same in all of `worked`, and another in `failed`. `others` names
/// those that worked.
std::vector<std::string> differences(const Features& failed, std::span<const Features> worked, std::string_view others);

}  // namespace rdmatrace::rules
