#include "tracer/record/loader/elf.hpp"

namespace rdmatrace::record {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kJumpSlot = R_X86_64_JUMP_SLOT;
constexpr uint32_t kGlobalData = R_X86_64_GLOB_DAT;
#else
constexpr uint32_t kJumpSlot = R_AARCH64_JUMP_SLOT;
constexpr uint32_t kGlobalData = R_AARCH64_GLOB_DAT;
#endif

constexpr uint16_t kHiddenVersion = 0x8000;

uint32_t gnu_hash(const char* name) {
  uint32_t hash = 5381;
  for (; *name != '\0'; ++name) hash = hash * 33 + static_cast<uint8_t>(*name);
  return hash;
}

}  // namespace

bool same_text(const char* a, const char* b) {
  for (; *a == *b; ++a, ++b) {
    if (*a == '\0') return true;
  }
  return false;
}

SymbolTable::SymbolTable(uintptr_t bias, const ElfW(Dyn) * dynamic)
    : bias_(bias), dynamic_(dynamic), symbols_(pointer<ElfW(Sym)>(DT_SYMTAB)), strings_(pointer<char>(DT_STRTAB)) {}

uintptr_t SymbolTable::number(int64_t tag) const {
  for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

const char* SymbolTable::soname() const { return strings_ != nullptr ? strings_ + number(DT_SONAME) : ""; }

bool SymbolTable::needs(const char* soname) const {
  for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED && same_text(strings_ + entry->d_un.d_val, soname)) return true;
  }
  return false;
}

const char* SymbolTable::imported_by(const ElfW(Rela) & entry, bool overridable) const {
  if (ELF64_R_TYPE(entry.r_info) != kJumpSlot && ELF64_R_TYPE(entry.r_info) != kGlobalData) return nullptr;
  const ElfW(Sym)& symbol = symbols_[ELF64_R_SYM(entry.r_info)];
  const bool is_wanted =
      overridable ? symbol.st_shndx != SHN_UNDEF : symbol.st_shndx == SHN_UNDEF && symbol.st_value == 0;
  return is_wanted ? strings_ + symbol.st_name : nullptr;
}

const char* SymbolTable::version_name(uint16_t index) const {
  for (const char* at = pointer<char>(DT_VERDEF); at != nullptr;) {
    const auto* definition = reinterpret_cast<const ElfW(Verdef)*>(at);
    if (definition->vd_ndx == index)
      return strings_ + reinterpret_cast<const ElfW(Verdaux)*>(at + definition->vd_aux)->vda_name;
    at = definition->vd_next != 0 ? at + definition->vd_next : nullptr;
  }
  return "";
}

SymbolTable::Match SymbolTable::match(uint32_t index, const char* name, const char* version) const {
  const ElfW(Sym)& symbol = symbols_[index];
  if (symbol.st_shndx == SHN_UNDEF || !same_text(strings_ + symbol.st_name, name)) return {};
  const auto* versions = pointer<ElfW(Half)>(DT_VERSYM);
  const uint16_t tag = versions != nullptr ? versions[index] : VER_NDX_GLOBAL;
  if (tag <= VER_NDX_GLOBAL) return {&symbol, false};
  const bool fits =
      version != nullptr ? same_text(version_name(tag & ~kHiddenVersion), version) : (tag & kHiddenVersion) == 0;
  return {fits ? &symbol : nullptr, true};
}

SymbolTable::Match SymbolTable::find(const char* name, const char* version) const {
  if (const auto* table = pointer<uint32_t>(DT_GNU_HASH)) {
    const uint32_t bucket_count = table[0];
    const uint32_t first_hashed = table[1];
    const uint32_t* buckets = table + 4 + table[2] * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
    const uint32_t* hashes = buckets + bucket_count;
    const uint32_t hash = gnu_hash(name);
    for (uint32_t index = bucket_count != 0 ? buckets[hash % bucket_count] : 0; index != 0; ++index) {
      const uint32_t entry = hashes[index - first_hashed];
      const Match found = (entry | 1) == (hash | 1) ? match(index, name, version) : Match{};
      if (found.symbol != nullptr) return found;
      if ((entry & 1) != 0) break;
    }
  } else if (const auto* old_table = pointer<uint32_t>(DT_HASH)) {
    for (uint32_t index = 0; index < old_table[1]; ++index) {
      if (const Match found = match(index, name, version); found.symbol != nullptr) return found;
    }
  }
  return {};
}

void* SymbolTable::function(const char* name, const char* version) const {
  const ElfW(Sym)* symbol = find(name, version).symbol;
  if (symbol == nullptr || ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) return nullptr;
  return reinterpret_cast<void*>(bias_ + symbol->st_value);
}

void* find_initial_function(const char* name, bool after_us) {
  // Only for names that libc defines, so the walk ends among the modules that are never unloaded.
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    if (map->l_ld == _DYNAMIC) {
      after_us = false;
    } else if (!after_us) {
      if (void* function = SymbolTable(map->l_addr, map->l_ld).function(name)) return function;
    }
  }
  return nullptr;
}

void* find_libc_function(const char* name) {
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    const SymbolTable symbols(map->l_addr, map->l_ld);
    if (void* function = symbols.is_glibc() ? symbols.function(name) : nullptr) return function;
  }
  return nullptr;
}

}  // namespace rdmatrace::record
