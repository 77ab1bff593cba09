// Keeps the trace's list of modules up to date, so that the viewer can name addresses.
#pragma once

#include <cstdint>

namespace rdmatrace::record {

struct Thread;

/// Cheap unless a module was loaded or unloaded since the last time.
void record_new_modules(Thread& thread);

/// The module_generation() that record_new_modules() saw last, without asking the loader again.
uint64_t recorded_generation();

/// Whether code at `address` is rdma-core's, or our own.
bool is_in_rdma_library(uintptr_t address);

}  // namespace rdmatrace::record
