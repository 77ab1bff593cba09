/* A host with its own malloc, which calls verbs while it holds its lock, as allocators of registered memory do. A
 * tracer that allocated there would deadlock it; here it aborts. */
#include <stdbool.h>

#include "loop.h"

enum { HEADER = 16, ARENA = 64 << 20 };

static _Alignas(HEADER) char arena[ARENA];
static size_t used;
static bool locked;

void* malloc(size_t size) {
  if (locked) abort();
  size_t block = HEADER + (size + HEADER - 1) / HEADER * HEADER;
  if (block > ARENA - used) return NULL;
  memcpy(arena + used, &size, sizeof size);
  used += block;
  return arena + used - block + HEADER;
}

void free(void* block) {}

/* The arena starts as zeroes and is never reused. The volatile keeps the compiler from making this call itself. */
void* calloc(size_t count, size_t size) {
  void* (*volatile allocate)(size_t) = malloc;
  return allocate(count * size);
}

void* realloc(void* block, size_t size) {
  size_t old_size = 0;
  if (block) memcpy(&old_size, (char*)block - HEADER, sizeof old_size);
  void* moved = malloc(size);
  return moved && block ? memcpy(moved, block, old_size < size ? old_size : size) : moved;
}

int main(void) {
  struct loop loop = loop_open();
  locked = true;
  loop_writes(&loop, 1, 100000);
  refused_registration(&loop, 64);
  locked = false;
  loop_close(&loop);
  puts("done");
  return 0;
}
