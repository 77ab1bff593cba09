#include "tracer/record/evidence/modules.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <set>

#include "tracer/api/facts.hpp"
#include "tracer/format/fingerprint.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/session.hpp"

namespace rdmatrace::record {
namespace {

struct Found {
  std::string path;
  std::vector<uint8_t> build_id;
  uint64_t bias;
  uint64_t start;
  uint64_t end;
  bool is_rdma;
};

struct Range {
  std::atomic<uintptr_t> start;
  std::atomic<uintptr_t> end;
};

constexpr size_t kMaxModules = 8192;

RDMATRACE_PER_PROCESS std::atomic<uint64_t> seen_generation = 0;
RDMATRACE_PER_PROCESS std::set<std::pair<uint64_t, std::string>>* recorded = nullptr;  // Under the recorder's lock.
constinit std::array<Range, 64> rdma_ranges{};

std::vector<Found> list_modules() {
  std::vector<Found> all;
  each_module([&](const LoadedModule& module) {
    const auto id = module.build_id();
    all.push_back({module.info().dlpi_name,
                   {id.begin(), id.end()},
                   module.info().dlpi_addr,
                   module.start(),
                   module.end(),
                   module.is_rdma_library() || module.is_ours()});
    return true;
  });
  return all;
}

void note_ranges(const std::vector<Found>& modules) {
  auto* range = rdma_ranges.begin();
  for (const Found& module : modules) {
    if (!module.is_rdma || range == rdma_ranges.end()) continue;
    range->start.store(module.start, std::memory_order_relaxed);
    (range++)->end.store(module.end, std::memory_order_relaxed);
  }
  for (; range != rdma_ranges.end(); ++range) range->end.store(0, std::memory_order_relaxed);
}

bool is_new(const Thread& thread, const Found& module) {
  const Locked session(thread);
  if (!session) return false;
  if (recorded == nullptr) recorded = new std::set<std::pair<uint64_t, std::string>>;
  return recorded->size() < kMaxModules && recorded->emplace(module.start, module.path).second;
}

/// 0 if the module has been unloaded since it was listed, or if a page that is needed cannot be read.
uint64_t fingerprint_of(const Found& wanted) {
  uint64_t fingerprint = 0;
  each_module([&](const LoadedModule& module) {
    const dl_phdr_info& info = module.info();
    if (module.start() != wanted.start || info.dlpi_name != wanted.path) return true;
    const auto bytes_of = [&](const Elf64_Phdr& segment, uint64_t offset, uint64_t size) -> const char* {
      const uintptr_t first = info.dlpi_addr + segment.p_vaddr + offset;
      for (uintptr_t page = first / kPageBytes * kPageBytes; page < first + size; page += kPageBytes) {
        if (!is_readable(page)) return nullptr;
      }
      return reinterpret_cast<const char*>(first);
    };
    fingerprint = format::fingerprint({info.dlpi_phdr, info.dlpi_phnum}, bytes_of);
    return false;
  });
  return fingerprint;
}

void record_module(Thread& thread, const Found& module) {
  // The real name of an RDMA library has its version in it.
  std::array<char, PATH_MAX> real{};
  const bool resolved = realpath(module.path.empty() ? "/proc/self/exe" : module.path.c_str(), real.data()) != nullptr;
  const api::ModuleFact fact = {resolved ? real.data() : module.path.c_str(),
                                module.bias,
                                module.start,
                                module.end,
                                {module.build_id.data(), module.build_id.size()},
                                module.build_id.empty() ? fingerprint_of(module) : 0};
  record_lasting_fact(thread, api::CallId::fact_module, &fact);
}

}  // namespace

void record_new_modules(Thread& thread) {
  if (!may_make_system_calls()) return;
  const uint64_t generation = module_generation();
  if (seen_generation.load(std::memory_order_relaxed) == generation) return;
  seen_generation.store(generation, std::memory_order_relaxed);
  on_private_stack([&] {
    const std::vector<Found> modules = list_modules();
    note_ranges(modules);
    // In a small trace not all will fit. The program and rdma-core matter most.
    for (const bool first : {true, false}) {
      for (const Found& module : modules) {
        if ((module.is_rdma || module.path.empty()) == first && is_new(thread, module)) record_module(thread, module);
      }
    }
  });
}

uint64_t recorded_generation() { return seen_generation.load(std::memory_order_relaxed); }

bool is_in_rdma_library(uintptr_t address) {
  return std::any_of(rdma_ranges.begin(), rdma_ranges.end(), [&](const Range& range) {
    return address >= range.start.load(std::memory_order_relaxed) &&
           address < range.end.load(std::memory_order_relaxed);
  });
}

}  // namespace rdmatrace::record
