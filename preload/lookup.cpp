// dlsym and dlvsym, for programs that bind at run time.
//
// glibc answers RTLD_NEXT and RTLD_DEFAULT according to who asks, which it takes from the return address. So
// lookup_entry.S only asks here which function should answer, and jumps to it with the caller's own frame.
#include <dlfcn.h>

#include <atomic>

#include "preload/hook.hpp"
#include "preload/libc/hooks.hpp"
#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/system_calls.hpp"

namespace rdmatrace::preload {
namespace {

using Lookup = void* (*)(void* handle, const char* name, const char* version);

/// dlsym ignores the third argument.
template <bool Versioned>
Lookup real_lookup() {
  static constinit std::atomic<void*> known = nullptr;
  void* real = known.load(std::memory_order_relaxed);
  if (real == nullptr)
    known.store(real = record::find_initial_function(Versioned ? "dlvsym" : "dlsym", true), std::memory_order_relaxed);
  return reinterpret_cast<Lookup>(real);
}

/// Calls nothing in libc for a name that is not ours: a sanitizer looks up libc's functions before they work.
const api::Call* export_named(const char* name, const char* version) {
  for (const api::Call& call : api::kCalls) {
    if (call.hook.how != api::Catch::Export || !record::same_text(call.name, name)) continue;
    return version == nullptr || record::same_text(version, call.hook.version) ? &call : nullptr;
  }
  return nullptr;
}

/// Whether the caller would find the name without us, in the program's scope or, if it is a plugin, in its own.
bool is_defined_elsewhere(const api::Call& call, uintptr_t caller) {
  const record::AllowSystemCalls allow;
  record::note_initial_modules();
  bool from_plugin = false;
  bool in_initial = false;
  bool in_later = false;
  record::each_module([&](const record::LoadedModule& module) {
    from_plugin = from_plugin || (module.contains(caller) && !module.is_initial());
    if (!module.is_ours() && module.symbols().find(call.name, call.hook.version).symbol != nullptr)
      (module.is_initial() ? in_initial : in_later) = true;
    return true;
  });
  return in_initial || (from_plugin && in_later);
}

/// Looks only in the modules after ours. A call that they lack is thus absent, and dlerror says so.
template <bool Versioned>
void* look_past_us(void* /*handle*/, const char* name, const char* version) {
  void* found = real_lookup<Versioned>()(RTLD_NEXT, name, version);
  const record::KeepErrno keep;
  return hook_for({export_named(name, Versioned ? version : nullptr), found});
}

/// A library's handle is searched the same way whoever asks. The program's own handle may lead to us.
template <bool Versioned>
void* look_in_handle(void* handle, const char* name, const char* version) {
  void* found = real_lookup<Versioned>()(handle, name, version);
  if (is_ours(found)) return look_past_us<Versioned>(handle, name, version);
  const record::KeepErrno keep;
  record::module_generation();  // The library may be a new copy. See latest_module_generation().
  return hook_for({export_named(name, Versioned ? version : nullptr), found});
}

/// Gives our hook in place of a function of glibc's. The real lookup still runs, since it resets dlerror.
template <bool Versioned>
void* look_in_glibc(void* handle, const char* name, const char* version) {
  void* found = real_lookup<Versioned>()(handle, name, version);
  const bool is_glibcs = found != nullptr && (handle == RTLD_NEXT || found == record::find_libc_function(name));
  return is_glibcs ? libc_hook_named(name) : found;
}

template <bool Versioned>
Lookup choose(void* handle, const char* name, const char* version, uintptr_t caller) {
  // dlsym finds our export by itself. dlvsym passes over it, since it has no version.
  if (name != nullptr && (Versioned || handle != RTLD_DEFAULT) && libc_hook_named(name) != nullptr)
    return handle != RTLD_NEXT || is_glibc_next(name, caller) ? look_in_glibc<Versioned> : real_lookup<Versioned>();
  const api::Call* call = name != nullptr ? export_named(name, Versioned ? version : nullptr) : nullptr;
  if (call == nullptr) return real_lookup<Versioned>();
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) return look_in_handle<Versioned>;
  const record::KeepErrno keep;
  return is_defined_elsewhere(*call, caller) ? real_lookup<Versioned>() : look_past_us<Versioned>;
}

}  // namespace

extern "C" Lookup rdmatrace_choose_dlsym(void* handle, const char* name, const char* unused, uintptr_t caller) {
  return choose<false>(handle, name, unused, caller);
}

extern "C" Lookup rdmatrace_choose_dlvsym(void* handle, const char* name, const char* version, uintptr_t caller) {
  return choose<true>(handle, name, version, caller);
}

}  // namespace rdmatrace::preload
