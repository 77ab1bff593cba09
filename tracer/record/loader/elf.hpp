// Reads the loader's tables directly. The dl functions would clear the program's dlerror, take the loader's lock,
// and miss libraries that were loaded RTLD_LOCAL.
#pragma once

#include <link.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "tracer/record/runtime/fork_gate.hpp"

namespace rdmatrace::record {

/// Whether two strings are equal. It does not call libc.
bool same_text(const char* a, const char* b);

/// A module's dynamic symbols. It calls nothing in libc, so it works before a sanitizer's interceptors do.
class SymbolTable {
 public:
  SymbolTable(uintptr_t bias, const ElfW(Dyn) * dynamic);

  struct Match {
    const ElfW(Sym) * symbol = nullptr;
    bool versioned = false;
  };
  /// The definition at `version`, or one that has no version. With no `version`, the default one.
  [[nodiscard]] Match find(const char* name, const char* version) const;
  /// The address of a function that find() would give, or null.
  [[nodiscard]] void* function(const char* name, const char* version = nullptr) const;

  [[nodiscard]] const char* soname() const;
  /// Before glibc 2.34, libpthread has some of its functions.
  [[nodiscard]] bool is_glibc() const {
    return same_text(soname(), "libc.so.6") || same_text(soname(), "libpthread.so.0");
  }
  [[nodiscard]] bool needs(const char* soname) const;

  /// Calls visit(name, slot) for each function that the module takes from elsewhere. With `overridable`, it visits
  /// instead the module's own functions that it calls through a slot, so that another module can override them.
  template <class Visit>
  void each_import(const Visit& visit, bool overridable = false) const {
    for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
      const auto* first = pointer<ElfW(Rela)>(table);
      if (first == nullptr) continue;
      const size_t relative = table == DT_RELA ? number(DT_RELACOUNT) : 0;
      for (const ElfW(Rela) & entry : std::span(first, number(size) / sizeof *first).subspan(relative)) {
        if (const char* name = imported_by(entry, overridable))
          visit(name, reinterpret_cast<void**>(bias_ + entry.r_offset));
      }
    }
  }

 private:
  [[nodiscard]] uintptr_t number(int64_t tag) const;
  /// The loader relocates some of these entries in place, and not others.
  template <class T>
  [[nodiscard]] const T* pointer(int64_t tag) const {
    const uintptr_t value = number(tag);
    return reinterpret_cast<const T*>(value != 0 && value < bias_ ? value + bias_ : value);
  }
  [[nodiscard]] const char* imported_by(const ElfW(Rela) & entry, bool overridable) const;
  [[nodiscard]] Match match(uint32_t index, const char* name, const char* version) const;
  [[nodiscard]] const char* version_name(uint16_t index) const;

  uintptr_t bias_;
  const ElfW(Dyn) * dynamic_;
  const ElfW(Sym) * symbols_;
  const char* strings_;
};

/// A loaded module, for as long as dl_iterate_phdr shows it.
class LoadedModule {
 public:
  LoadedModule(const dl_phdr_info& info, size_t index);

  [[nodiscard]] const dl_phdr_info& info() const { return info_; }
  [[nodiscard]] uintptr_t start() const { return start_; }
  [[nodiscard]] uintptr_t end() const { return end_; }
  [[nodiscard]] bool contains(uintptr_t address) const { return address >= start_ && address < end_; }
  [[nodiscard]] SymbolTable symbols() const;
  [[nodiscard]] std::span<const uint8_t> build_id() const;

  [[nodiscard]] bool is_ours() const;
  /// Whether it was loaded with the program, and so is never unloaded.
  [[nodiscard]] bool is_initial() const;
  /// Whether it is libibverbs, librdmacm or a provider.
  [[nodiscard]] bool is_rdma_library() const;

  /// What an import slot leads to now, resolving it if it is lazy. Null while the loader is still at work on it.
  [[nodiscard]] void* imported(const char* name, void** slot) const;
  void redirect(void** slot, void* replacement) const;

 private:
  [[nodiscard]] const ElfW(Phdr) * segment(uint32_t type) const;
  [[nodiscard]] bool is_read_only(void** slot) const;

  const dl_phdr_info& info_;
  size_t index_;
  uintptr_t start_ = UINTPTR_MAX;
  uintptr_t end_ = 0;
};

/// Calls visit(const LoadedModule&) in the order of loading, until it returns false. No module is unloaded meanwhile.
template <class Visit>
void each_module(const Visit& visit) {
  struct State {
    const Visit& visit;
    size_t index;
  } state{visit, 0};
  const LoaderWalk walking;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* argument) {
        auto& walk = *static_cast<State*>(argument);
        return walk.visit(LoadedModule(*info, walk.index++)) ? 0 : 1;
      },
      &state);
}

/// Changes whenever a module is loaded or unloaded.
uint64_t module_generation();
/// What that last returned. It takes no lock, and is right for a call on an object: the control call that made the
/// object came after its library was loaded.
uint64_t latest_module_generation();

/// Finds which modules were loaded with the program. To be called as early as possible; only the first call works.
void note_initial_modules();

/// The first definition of a function in the modules that were loaded with the program. `after_us` skips those up to
/// ourselves. Like SymbolTable, it calls nothing in libc.
void* find_initial_function(const char* name, bool after_us);

/// libc's own definition, whoever else has one.
void* find_libc_function(const char* name);

}  // namespace rdmatrace::record
