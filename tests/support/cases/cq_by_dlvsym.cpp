// Binds to libibverbs as NCCL does: dlopen, dlvsym, then the context's own function table. Links no RDMA library.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdio>

#define VERB(name) reinterpret_cast<decltype(&name)>(dlvsym(library, #name, "IBVERBS_1.1"))

int main() {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  ibv_context* context = VERB(ibv_open_device)(VERB(ibv_get_device_list)(nullptr)[0]);
  ibv_cq* cq = VERB(ibv_create_cq)(context, 8, nullptr, nullptr, 0);
  ibv_wc wc;
  printf("polled %d\n", context->ops.poll_cq(cq, 1, &wc));
  printf("oversized CQ: %s\n", VERB(ibv_create_cq)(context, 1 << 30, nullptr, nullptr, 0) ? "made" : "refused");
  printf("unknown version: %s\n", dlvsym(library, "ibv_create_cq", "IBVERBS_9.9") ? "found" : "absent");
}
