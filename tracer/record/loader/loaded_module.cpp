#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/atomics.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {
namespace {

constinit std::atomic<size_t> initial_count = 0;
constinit std::atomic<bool> is_initial_count_final = false;  // Its release publishes `initial_count`.
constinit std::atomic<uint64_t> latest_generation_seen = 0;

uintptr_t page_of(uintptr_t address) { return address & ~(getauxval(AT_PAGESZ) - 1); }

/// The program, the preloads and all that they need come before the first module that nothing earlier asked for.
/// ld.so is among the last of them, and is a safe place to stop counting when a constructor has already used dlopen.
size_t count_up_to_loader() {
  size_t count = 0;
  each_module([&](const LoadedModule& module) {
    ++count;
    return !module.contains(_r_debug.r_brk);
  });
  return count;
}

}  // namespace

LoadedModule::LoadedModule(const dl_phdr_info& info, size_t index) : info_(info), index_(index) {
  for (const ElfW(Phdr) & header : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
    if (header.p_type != PT_LOAD) continue;
    start_ = std::min(start_, info.dlpi_addr + header.p_vaddr);
    end_ = std::max(end_, info.dlpi_addr + header.p_vaddr + header.p_memsz);
  }
}

const ElfW(Phdr) * LoadedModule::segment(uint32_t type) const {
  const std::span headers(info_.dlpi_phdr, info_.dlpi_phnum);
  const auto found = std::find_if(headers.begin(), headers.end(), [&](const auto& h) { return h.p_type == type; });
  return found != headers.end() ? &*found : nullptr;
}

SymbolTable LoadedModule::symbols() const {
  const ElfW(Phdr)* dynamic = segment(PT_DYNAMIC);
  return {info_.dlpi_addr,
          dynamic != nullptr ? reinterpret_cast<const ElfW(Dyn)*>(info_.dlpi_addr + dynamic->p_vaddr) : nullptr};
}

std::span<const uint8_t> LoadedModule::build_id() const {
  for (const ElfW(Phdr) & header : std::span(info_.dlpi_phdr, info_.dlpi_phnum)) {
    const uintptr_t notes = info_.dlpi_addr + header.p_vaddr;
    if (header.p_type != PT_NOTE || !contains(notes) || !is_readable(notes)) continue;
    const auto aligned = [&](size_t size) {
      return header.p_align == 8 ? (size + 7) & ~size_t{7} : (size + 3) & ~size_t{3};
    };
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= header.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const size_t value_at = at + aligned(sizeof *note + note->n_namesz);
      at = value_at + aligned(note->n_descsz);
      if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof "GNU" && at <= header.p_memsz) {
        return {reinterpret_cast<const uint8_t*>(notes + value_at), note->n_descsz};
      }
    }
  }
  return {};
}

bool LoadedModule::is_ours() const { return contains(reinterpret_cast<uintptr_t>(&initial_count)); }

bool LoadedModule::is_initial() const { return index_ < initial_count.load(std::memory_order_relaxed); }

bool LoadedModule::is_rdma_library() const {
  std::string_view name = info_.dlpi_name;
  name.remove_prefix(name.rfind('/') + 1);
  const auto is = [&](std::string_view stem) {
    return name.starts_with(stem) && name.find_first_of(".-") == stem.size();
  };
  return is("libibverbs") || is("librdmacm") || is("libmlx5") || is("libmlx4") || is("libefa") || is("libmana") ||
         is("libhns") || is("libionic") || name.find("-rdmav") != std::string_view::npos;
}

bool LoadedModule::is_read_only(void** slot) const {
  const ElfW(Phdr)* relro = segment(PT_GNU_RELRO);
  if (relro == nullptr) return false;
  const uintptr_t first = info_.dlpi_addr + relro->p_vaddr;
  const auto address = reinterpret_cast<uintptr_t>(slot);
  return address >= page_of(first) && address < page_of(first + relro->p_memsz);
}

void* LoadedModule::imported(const char* name, void** slot) const {
  // Another thread's dlopen shows a module before it has relocated it and made it read-only.
  if (is_read_only(slot) && is_writable(slot)) return nullptr;
  const auto target = reinterpret_cast<uintptr_t>(load_relaxed(*slot));
  if (contains(target)) return find_initial_function(name, false);
  return target > end_ - start_ ? reinterpret_cast<void*>(target) : nullptr;
}

void LoadedModule::redirect(void** slot, void* replacement) const {
  void* page = reinterpret_cast<void*>(page_of(reinterpret_cast<uintptr_t>(slot)));
  const bool read_only = is_read_only(slot);
  if (read_only ? mprotect(page, 1, PROT_READ | PROT_WRITE) != 0 : !is_writable(slot)) return;
  store_release(*slot, replacement);
  if (read_only) mprotect(page, 1, PROT_READ);
}

uint64_t module_generation() {
  const LoaderWalk walking;
  uint64_t generation = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* result) {
        *static_cast<uint64_t*>(result) = info->dlpi_adds + info->dlpi_subs;
        // Under the loader's lock, so that it never falls.
        latest_generation_seen.store(*static_cast<uint64_t*>(result), std::memory_order_relaxed);
        return 1;
      },
      &generation);
  return generation;
}

uint64_t latest_module_generation() { return latest_generation_seen.load(std::memory_order_relaxed); }

void note_initial_modules() {
  if (is_initial_count_final.load(std::memory_order_acquire)) return;
  // Beyond ld.so, a module is initial if an initial one needs it.
  size_t count = count_up_to_loader();
  initial_count.store(count, std::memory_order_relaxed);
  each_module([&](const LoadedModule& module) {
    if (module.is_initial()) return true;
    const char* soname = module.symbols().soname();
    bool needed = false;
    each_module([&](const LoadedModule& earlier) {
      needed = earlier.is_initial() && earlier.symbols().needs(soname);
      return earlier.is_initial() && !needed;
    });
    if (needed) initial_count.store(++count, std::memory_order_relaxed);
    return needed;
  });
  is_initial_count_final.store(true, std::memory_order_release);
}

}  // namespace rdmatrace::record
