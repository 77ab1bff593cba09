// Lets a program that was built with gcc -fsanitize=address start.
//
// Its runtime, libasan, exits unless it is the first library, because an earlier one might take over malloc or another
// function that it intercepts. The few of those that we export pass each call on to it. The check has an option, which
// libasan reads before any constructor runs, from the function __asan_default_options and then from ASAN_OPTIONS.
//
// Exporting that function would lose against a program that defines its own, and setting the variable works only
// under `rdmatrace run`. So libasan's call is redirected to a function that puts our option before the program's own.
// Nothing here may call a function that libasan intercepts, since it is not yet ready for that.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::preload {
namespace {

constexpr const char* kOptionsFunction = "__asan_default_options";

const char* options_with_ours() {
  static constinit std::array<char, 8192> options = {"verify_asan_link_order=0:"};
  auto* function = reinterpret_cast<const char* (*)()>(record::find_initial_function(kOptionsFunction, false));
  const char* own = function != nullptr ? function() : nullptr;
  size_t size = sizeof "verify_asan_link_order=0:" - 1;
  for (const char* at = own; at != nullptr && *at != '\0'; ++at) {
    if (size + 1 == options.size()) return own;
    options[size++] = *at;
  }
  return options.data();
}

void redirect(void** slot) {
  // Some distributions link libasan so that its slots are read-only by now.
  if (record::is_writable(slot)) {
    *slot = reinterpret_cast<void*>(options_with_ours);
    return;
  }
  const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & -static_cast<uintptr_t>(getpagesize());
  if (syscall(SYS_mprotect, page, 1, PROT_READ | PROT_WRITE) != 0) return;
  *slot = reinterpret_cast<void*>(options_with_ours);
  syscall(SYS_mprotect, page, 1, PROT_READ);
}

bool is_libasan(const char* soname) {
  for (const char* prefix = "libasan.so"; *prefix != '\0'; ++prefix, ++soname) {
    if (*soname != *prefix) return false;
  }
  return true;
}

void do_nothing() {}

}  // namespace

/// The resolver of an indirect function is the only code of ours that runs early enough. The loader calls it when it
/// relocates this library, which it does after the libraries that come later in the list.
extern "C" auto rdmatrace_admit_asan() -> void (*)() {
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    const record::SymbolTable symbols(map->l_addr, map->l_ld);
    if (!is_libasan(symbols.soname())) continue;
    const auto visit = [&](const char* name, void** slot) {
      if (!record::same_text(name, kOptionsFunction)) return;
      // A slot that the loader has yet to relocate holds 0, or an offset within the library.
      constexpr uintptr_t kLargestOffset = 1 << 22;
      if (reinterpret_cast<uintptr_t>(*slot) >= kLargestOffset) redirect(slot);
    };
    symbols.each_import(visit, true);
  }
  return do_nothing;
}

/// The call to it from a constructor only makes the loader run the resolver.
[[gnu::ifunc("rdmatrace_admit_asan")]] void resolve_early();

[[gnu::constructor]] void keep_resolver() { resolve_early(); }

}  // namespace rdmatrace::preload
