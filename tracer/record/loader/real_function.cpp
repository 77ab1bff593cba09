#include "tracer/record/loader/real_function.hpp"

#include <atomic>

#include "tracer/record/loader/elf.hpp"

namespace rdmatrace::record {
namespace {

constexpr uint64_t kForEver = UINT64_MAX;  // The function is in a module that is never unloaded.
constexpr uint64_t kChanging = UINT64_MAX - 1;

/// What was found for a call, and the module_generation() in which it was found. A writer first sets `generation` to
/// kChanging, which keeps other writers out. Its release pairs with a reader's acquire.
struct Known {
  std::atomic<void*> function;
  std::atomic<uint64_t> generation;
};
constinit std::array<Known, api::kCallCount> known{};

[[gnu::tls_model("initial-exec")]] constinit thread_local uintptr_t last_copy = 0;

struct Search {
  void* function = nullptr;
  bool is_initial = false;
  unsigned copies = 0;
};

Search first_after_us(const api::Call& call) {
  Search search;
  bool after_us = false;
  each_module([&](const LoadedModule& module) {
    const SymbolTable symbols = module.symbols();
    const SymbolTable::Match match = after_us ? symbols.find(call.name, call.hook.version) : SymbolTable::Match{};
    after_us = after_us || module.is_ours();
    // A later module with a definition of no version is most likely a wrapper that found the real one by dlsym.
    if (match.symbol == nullptr || (!match.versioned && !module.is_initial() && !module.is_rdma_library())) return true;
    if (search.copies++ != 0) return true;
    search.function = symbols.function(call.name, call.hook.version);
    search.is_initial = module.is_initial();
    return !search.is_initial;
  });
  return search;
}

/// Of several copies of a library, prefers the one that holds the calling `site`, then the one that the calling module
/// needs, then the one that this thread used last.
void* copy_for(const api::Call& call, uintptr_t site) {
  void* own = nullptr;
  void* last_used = nullptr;
  each_module([&](const LoadedModule& copy) {
    void* function = copy.is_ours() ? nullptr : copy.symbols().function(call.name, call.hook.version);
    if (function == nullptr) return true;
    if (copy.contains(last_copy)) last_used = function;
    each_module([&](const LoadedModule& caller) {
      if (!caller.contains(site)) return true;
      if (copy.contains(site) || (own == nullptr && caller.symbols().needs(copy.symbols().soname()))) own = function;
      return false;
    });
    return true;
  });
  return own != nullptr ? own : last_used;
}

}  // namespace

void* real_function(const api::Call& call, uintptr_t site) {
  Known& entry = known[static_cast<size_t>(api::id_of(call))];
  uint64_t seen = entry.generation.load(std::memory_order_acquire);
  void* cached = entry.function.load(std::memory_order_acquire);
  const bool is_data_path = call.has(format::kFrequent) && cached != nullptr;
  const uint64_t now = seen == kForEver ? kForEver : is_data_path ? latest_module_generation() : module_generation();
  if (seen == now && entry.generation.load(std::memory_order_relaxed) == now) return cached;

  note_initial_modules();
  const Search search = first_after_us(call);
  if (search.copies > 1) {
    void* chosen = copy_for(call, site);
    last_copy = reinterpret_cast<uintptr_t>(chosen != nullptr ? chosen : search.function);
    return reinterpret_cast<void*>(last_copy);
  }
  if (seen != kChanging && entry.generation.compare_exchange_strong(seen, kChanging, std::memory_order_relaxed)) {
    entry.function.store(search.function, std::memory_order_release);
    entry.generation.store(search.is_initial ? kForEver : now, std::memory_order_release);
  }
  return search.function;
}

}  // namespace rdmatrace::record
