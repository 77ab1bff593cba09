// RDMATRACE_LOG: failures as they happen.
#pragma once

#include <cstdint>
#include <string>

namespace rdmatrace::record {

bool is_logging();

/// Rate-limited. `unlogged` is how many failures like this one were skipped since the last line.
void log_failure(const std::string& message, uint64_t unlogged);

}  // namespace rdmatrace::record
