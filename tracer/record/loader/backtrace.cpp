#include "tracer/record/loader/backtrace.hpp"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <fcntl.h>
#include <libunwind.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"

// libunwind's header turns each of its names into that of a symbol for this architecture.
#define RDMATRACE_QUOTE(name) #name
#define RDMATRACE_SYMBOL(name) RDMATRACE_QUOTE(name)

namespace rdmatrace::record {
namespace {

struct Unwinder {
  decltype(&unw_init_local2) init;
  decltype(&unw_step) step;
  decltype(&unw_get_reg) get_register;
  void* get_context;
  uintptr_t our_start;
  uintptr_t our_end;
};

constinit Unwinder unwinder{};
constinit std::atomic<bool> is_loaded = false;  // Its release publishes `unwinder`.
constinit std::atomic<bool> was_tried = false;
constinit std::atomic<int> users = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_unwinding = false;

// libunwind tests an address by writing it to a pipe that it keeps open. Once the program has closed that pipe and
// reused its numbers, the test reads and writes the program's files. These stand in for the pipe while we are the
// caller. The program may use the same libunwind, and then gets the real thing.

int fake_pipe2(int* ends, int flags) {
  if (!is_unwinding) return pipe2(ends, flags);
  ends[0] = ends[1] = -1;
  return 0;
}

ssize_t fake_read(int fd, void* into, size_t size) {
  if (!is_unwinding) return read(fd, into, size);
  errno = EAGAIN;
  return -1;
}

ssize_t fake_write(int fd, const void* from, size_t size) {
  if (!is_unwinding) return write(fd, from, size);
  return is_readable(from, 1) ? 1 : -1;
}

long fake_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (!is_unwinding || number != SYS_write) return syscall(number, a, b, c, d, e, f);
  return is_readable(b) ? 1 : -1;
}

/// It also asks whether a page is mapped, with one of these two. systemd's usual filter kills a process for mincore.
int fake_mincore(void* page, size_t size, unsigned char* resident) {
  if (!is_unwinding) return mincore(page, size, resident);
  std::fill_n(resident, (size + getpagesize() - 1) / getpagesize(), 1);
  return 0;
}

int fake_msync(void* page, size_t size, int flags) { return is_unwinding ? 0 : msync(page, size, flags); }

/// Keeps libunwind from opening files to look for unwind tables that are not in memory.
int fake_open(const char* path, int flags, mode_t mode) {
  if (!is_unwinding) return open(path, flags, mode);
  errno = ENOENT;
  return -1;
}

void redirect_file_access(const LoadedModule& module) {
  const std::pair<std::string_view, void*> fakes[] = {
      {"pipe2", reinterpret_cast<void*>(fake_pipe2)},     {"read", reinterpret_cast<void*>(fake_read)},
      {"write", reinterpret_cast<void*>(fake_write)},     {"syscall", reinterpret_cast<void*>(fake_syscall)},
      {"open", reinterpret_cast<void*>(fake_open)},       {"open64", reinterpret_cast<void*>(fake_open)},
      {"mincore", reinterpret_cast<void*>(fake_mincore)}, {"msync", reinterpret_cast<void*>(fake_msync)}};
  module.symbols().each_import([&](std::string_view name, void** slot) {
    for (const auto& [faked, fake] : fakes) {
      if (name != faked) continue;
      module.redirect(slot, fake);
      if (*slot != fake) unwinder.init = nullptr;
    }
  });
}

/// A dlopen that does not change what the program's next dlerror will return.
link_map* open_quietly(const char* name) {
  void** pending_error = nullptr;
  void* open_inside_libc = nullptr;
  each_module([&](const LoadedModule& module) {
    const SymbolTable symbols = module.symbols();
    if (symbols.soname() != std::string_view("libc.so.6")) return true;
    // glibc has the first from 2.34 on, and the second before.
    const ElfW(Sym)* error = symbols.find("__libc_dlerror_result", nullptr).symbol;
    auto* storage = static_cast<char*>(module.info().dlpi_tls_data);
    if (error != nullptr && storage != nullptr) pending_error = reinterpret_cast<void**>(storage + error->st_value);
    open_inside_libc = symbols.function("__libc_dlopen_mode");
    return false;
  });
  constexpr int kMode = RTLD_NOW | RTLD_LOCAL;
  constexpr unsigned kAsDlopen = 0x80000000;
  if (open_inside_libc != nullptr)
    return reinterpret_cast<link_map* (*)(const char*, unsigned)>(open_inside_libc)(name, kMode | kAsDlopen);
  void* saved = pending_error != nullptr ? std::exchange(*pending_error, nullptr) : nullptr;
  auto* library = static_cast<link_map*>(dlopen(name, kMode));
  if (library == nullptr) dlerror();
  if (pending_error != nullptr) *pending_error = saved;
  return library;
}

size_t walk(unw_context_t* context, int flags, std::span<uint64_t> into) {
  const NoFork no_fork;
  unw_cursor_t cursor;
  size_t count = 0;
  users.fetch_add(1, std::memory_order_relaxed);
  is_unwinding = true;
  int steps = 0;
  for (bool more = unwinder.init(&cursor, context, flags) == 0; more && count < into.size() && steps < 64; ++steps) {
    unw_word_t address = 0;
    if (unwinder.get_register(&cursor, UNW_REG_IP, &address) != 0 || address == 0) break;
    const bool is_interrupted = flags == UNW_INIT_SIGNAL_FRAME && steps == 0;
    if (is_interrupted || address < unwinder.our_start || address >= unwinder.our_end) into[count++] = address;
    more = unwinder.step(&cursor) > 0;
  }
  is_unwinding = false;
  users.fetch_sub(1, std::memory_order_relaxed);
  // Beyond code that has no unwind table, libunwind takes whatever the stack holds, perhaps a message, for an address.
  while (count > 1 && !is_readable(into[count - 1])) --count;
  return count;
}

size_t walk_from_here(std::span<uint64_t> into) {
  unw_context_t context;
#if defined(__x86_64__)
  if (unwinder.get_context == nullptr) return 0;
  reinterpret_cast<int (*)(unw_context_t*)>(unwinder.get_context)(&context);
#else
  [[maybe_unused]] const int unused = unw_getcontext(&context);  // Inline assembly, on aarch64.
#endif
  // Not a tail call: the context is of this frame.
  const volatile size_t count = walk(&context, 0, into);
  return count;
}

}  // namespace

void load_unwinder() {
  if (was_tried.exchange(true, std::memory_order_relaxed)) return;
  const link_map* library = nullptr;
  with_spare_descriptors([&] {
    library = open_quietly("libunwind.so.8");
    // The tarball brings one, for systems that have none.
    if (library == nullptr) library = open_quietly("$ORIGIN/rdmatrace/librdmatrace-unwind.so");
  });
  if (library == nullptr) return;
  const SymbolTable symbols(library->l_addr, library->l_ld);
  unwinder.init = reinterpret_cast<decltype(unwinder.init)>(symbols.function(RDMATRACE_SYMBOL(unw_init_local2)));
  unwinder.step = reinterpret_cast<decltype(unwinder.step)>(symbols.function(RDMATRACE_SYMBOL(unw_step)));
  unwinder.get_register =
      reinterpret_cast<decltype(unwinder.get_register)>(symbols.function(RDMATRACE_SYMBOL(unw_get_reg)));
  unwinder.get_context = symbols.function("_Ux86_64_getcontext");
  each_module([&](const LoadedModule& module) {
    if (module.contains(reinterpret_cast<uintptr_t>(library->l_ld))) redirect_file_access(module);
    if (module.is_ours()) {
      unwinder.our_start = module.start();
      unwinder.our_end = module.end();
    }
    return true;
  });
  if (unwinder.init == nullptr || unwinder.step == nullptr || unwinder.get_register == nullptr) return;
  // libunwind sets itself up at its first use, in a way that races with a second thread.
  std::array<uint64_t, 1> unused{};
  walk_from_here(unused);
  is_loaded.store(true, std::memory_order_release);
}

size_t capture_stack(std::span<uint64_t> into) {
  return is_loaded.load(std::memory_order_acquire) && may_make_system_calls() ? walk_from_here(into) : 0;
}

uint64_t instruction_of(const ucontext_t& context) {
#if defined(__x86_64__)
  return context.uc_mcontext.gregs[REG_RIP];
#else
  return context.uc_mcontext.pc;
#endif
}

size_t capture_signal_stack(ucontext_t& context, std::span<uint64_t> into) {
  const uint64_t instruction = instruction_of(context);
#if defined(__x86_64__)
  const auto* top = reinterpret_cast<const uint64_t*>(context.uc_mcontext.gregs[REG_RSP]);
  const uint64_t caller = is_readable(top, sizeof *top) ? *top : 0;
#else
  const uint64_t caller = context.uc_mcontext.regs[30];
#endif
  into[0] = instruction;
  if (!is_readable(instruction)) {
    // A call through a bad pointer, which no table describes.
    into[1] = caller;
    return is_readable(caller) ? 2 : 1;
  }
  if (!is_loaded.load(std::memory_order_acquire)) return 1;
  return std::max<size_t>(walk(reinterpret_cast<unw_context_t*>(&context), UNW_INIT_SIGNAL_FRAME, into), 1);
}

void reset_stacks_after_fork() {
  // A thread that does not exist here may hold libunwind's lock.
  if (users.exchange(0, std::memory_order_relaxed) != 0) is_loaded.store(false, std::memory_order_relaxed);
}

}  // namespace rdmatrace::record
