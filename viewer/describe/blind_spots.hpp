// What traces do not hold, by their own account.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "viewer/describe/values.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::describe {

/// A line for each kind of loss or hidden data path, however many processes it affects. Times count from `start`.
std::vector<std::string> blind_spots(std::span<const Trace* const> traces, Time start);

}  // namespace rdmatrace::describe
