/* While one thread is returning from ibv_destroy_qp, another makes a QP at the same address. */
#include <malloc.h>
#include <pthread.h>

#include "loop.h"

void __libc_free(void* block);
void* __libc_calloc(size_t count, size_t size);

static struct loop loop;
static void* watched;
static void* recycled;

static void* make_another(void* unused) {
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  return NULL;
}

/* These two take the place of libc's for the stand-in library, and so run inside its calls. */

void free(void* block) {
  if (!block || block != watched) return __libc_free(block);
  pthread_t thread;
  watched = NULL;
  recycled = block;
  NEED(!pthread_create(&thread, NULL, make_another, NULL) && !pthread_join(thread, NULL));
}

void* calloc(size_t count, size_t size) {
  void* block = recycled;
  const size_t usable = block ? malloc_usable_size(block) : 0;
  if (count * size > usable || count * size + 32 < usable) return __libc_calloc(count, size);
  recycled = NULL;
  return memset(block, 0, usable);
}

int main(void) {
  loop = loop_open();
  loop_writes(&loop, 1, 20000);
  struct ibv_qp* first = watched = loop.qp;
  NEED(!ibv_destroy_qp(first) && loop.qp == first && !recycled && !watched);
  loop_writes(&loop, 1, 7);
  puts("done");
}
