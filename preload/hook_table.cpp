#include "preload/hook_table.hpp"

#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/state/session.hpp"

namespace rdmatrace::preload {

bool rebind_if_unloaded(std::atomic<void*>& bound, void* real) {
  void* before = bound.load(std::memory_order_relaxed);
  bool is_loaded = false;
  record::each_module([&](const record::LoadedModule& module) {
    is_loaded = module.contains(reinterpret_cast<uintptr_t>(before));
    return !is_loaded;
  });
  return !is_loaded && bound.compare_exchange_strong(before, real, std::memory_order_relaxed);
}

void report_lack_of_hooks() {
  const record::AllowSystemCalls allow;
  record::warn("some calls are not traced: too many copies of the RDMA libraries are loaded at once");
  if (const record::TraceFile* file = record::own_trace_file()) file->set_flag(format::kOutOfHooks);
}

}  // namespace rdmatrace::preload
