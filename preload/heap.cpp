// The linker sends this library's calls to malloc here, the C++ runtime's among them. The program's are untouched.
#include <algorithm>
#include <cstring>

#include "tracer/record/runtime/arena.hpp"

namespace arena = rdmatrace::record::arena;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

void* __wrap_malloc(size_t size) { return arena::allocate(size); }

void __wrap_free(void* block) { arena::release(block); }

void* __wrap_realloc(void* block, size_t size) {
  void* moved = arena::allocate(size);
  if (moved == nullptr || block == nullptr) return moved;
  std::memcpy(moved, block, std::min(size, arena::size_of(block)));
  arena::release(block);
  return moved;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
