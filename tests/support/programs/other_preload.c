/* Somebody else's preload. If its RTLD_NEXT were taken for the tracer's, it would find itself and recurse. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  __typeof__(&ibv_alloc_pd) next = dlsym(RTLD_NEXT, "ibv_alloc_pd");
  puts("other preload: ibv_alloc_pd");
  return next(context);
}

int ibv_dealloc_pd(struct ibv_pd* pd) {
  __typeof__(&ibv_dealloc_pd) next = dlvsym(RTLD_NEXT, "ibv_dealloc_pd", "IBVERBS_1.1");
  puts("other preload: ibv_dealloc_pd");
  return next(pd);
}
