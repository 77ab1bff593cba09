#include "preload/imports.hpp"

#include <atomic>

#include "preload/exec_hooks.hpp"
#include "preload/hook.hpp"
#include "tracer/record/evidence/modules.hpp"
#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::preload {
namespace {

constinit std::atomic<uint64_t> watched_generation = 0;

const api::Call* syscall_named(std::string_view name) {
  for (const api::Call& call : api::kCalls) {
    if (call.hook.how == api::Catch::Import && call.name == name) return &call;
  }
  return nullptr;
}

}  // namespace

void watch_imports() {
  const uint64_t generation = record::recorded_generation();
  if (watched_generation.load(std::memory_order_relaxed) == generation) return;
  const record::KeepErrno keep;
  const record::AllowSystemCalls allow;
  if (!record::may_make_system_calls()) return;
  // A module that the loader is still relocating is passed over, and caught when the next is loaded.
  const bool is_first = watched_generation.exchange(generation, std::memory_order_relaxed) == 0;
  record::on_private_stack([&] {
    if (is_first) redirect_exec();
    // The loader's lock also keeps two threads from changing one page's protection at once.
    record::each_module([](const record::LoadedModule& module) {
      if (!module.is_rdma_library()) return true;
      module.symbols().each_import([&](const char* name, void** slot) {
        const api::Call* call = syscall_named(name);
        void* real = call != nullptr ? module.imported(name, slot) : nullptr;
        if (real != nullptr && !is_ours(real)) module.redirect(slot, hook_for({call, real}));
      });
      return true;
    });
  });
}

}  // namespace rdmatrace::preload
