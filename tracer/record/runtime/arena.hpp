// The recorder's own heap. The program's allocator may be locked, replaced, or registered with the device, and
// libibverbs may keep its pages from a forked child.
#pragma once

#include <cstddef>

namespace rdmatrace::record::arena {

void* allocate(size_t size);
void release(void* block);
size_t size_of(const void* block);

/// Whether the system has refused memory. What is left of a reserve is for stopping in good order.
bool is_exhausted();

/// Forgets the free blocks, whose lists another thread may have been changing.
void reset_after_fork();

}  // namespace rdmatrace::record::arena
