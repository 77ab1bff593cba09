// Crashes in the extended API, whose calls go through pointers that are set only for what the program asked for.
#pragma once

#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {

/// For a process that faulted at `address`, next to NULL.
Verdict crash_in_extended_api(const Context& context, const Process& process, uint64_t address);

}  // namespace rdmatrace::rules
