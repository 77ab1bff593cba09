#include "tracer/record/runtime/per_process.hpp"

#include <cstring>

// NOLINTBEGIN: the linker's names.
extern "C" [[gnu::visibility("hidden")]] char __start_rdmatrace_per_process[];
extern "C" [[gnu::visibility("hidden")]] char __stop_rdmatrace_per_process[];
// NOLINTEND

namespace rdmatrace::record {

void reset_per_process_globals() {
  std::memset(__start_rdmatrace_per_process, 0, __stop_rdmatrace_per_process - __start_rdmatrace_per_process);
}

}  // namespace rdmatrace::record
