/* A host that links no RDMA library and reaches one at run time. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "scenario.h"

static void* load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror());
  NEED(library);
  return library;
}

static void* call_plugin(const char* path, const char* name) {
  void* library = load(path);
  void (*function)(void) = dlsym(library, name);
  NEED(function);
  function();
  return library;
}

/* plugin PATH FUNCTION */
static void plugin(char** args) { call_plugin(args[0], args[1]); }

/* reload PATH FUNCTION [ROUNDS]. Between rounds it maps memory, so that the libraries come back at other addresses. */
static void reload(char** args) {
  for (long left = args[2] ? number(args[2]) : 3; left > 0; left--) {
    NEED(!dlclose(call_plugin(args[0], args[1])));
    NEED(malloc(1 << 17));
  }
}

static void* verbs;
static const char* version;

static void* find_verb(const char* name) { return version ? dlvsym(verbs, name, version) : dlsym(verbs, name); }

#define VERB(name) ((__typeof__(&(name)))find_verb(#name))

/* look_up [VERSION]: binds with dlsym, or as NCCL does with dlvsym, and polls through the context's own table. */
static void look_up(char** args) {
  verbs = load("libibverbs.so.1");
  version = args[0];
  struct ibv_context* context = VERB(ibv_open_device)(VERB(ibv_get_device_list)(NULL)[0]);
  struct ibv_cq* cq = VERB(ibv_create_cq)(context, 8, NULL, NULL, 0);
  struct ibv_wc wc;
  printf("polled %d\n", context->ops.poll_cq(cq, 1, &wc));
  printf("oversized CQ %s\n", VERB(ibv_create_cq)(context, 1 << 30, NULL, NULL, 0) ? "made" : "refused");
}

/* The oldest programs bind these versions, which use other structs. The real library forwards them to the present ones.
 */
static void first_abi(char** args) {
  verbs = load("libibverbs.so.1");
  version = "IBVERBS_1.0";
  struct ibv_device* device = VERB(ibv_get_device_list)(NULL)[0];
  printf("%s\n", VERB(ibv_get_device_name)(device));
  NEED(!VERB(ibv_close_device)(VERB(ibv_open_device)(device)));
}

static void report(const char* what, const void* address) {
  printf("%s: %s, %s\n", what, address ? "found" : "absent", dlerror() ? "error" : "no error");
}

/* Programs test for features by NULL, so a hook must not make an absent call look present. */
static void absent_calls(char** args) {
  report("before loading", dlsym(RTLD_DEFAULT, "ibv_get_device_list"));
  verbs = load("libibverbs.so.1");
  report("present call", dlvsym(verbs, "ibv_create_cq", "IBVERBS_1.1"));
  report("unknown version", dlvsym(verbs, "ibv_create_cq", "IBVERBS_9.9"));
  report("newer call", dlsym(verbs, "ibv_reg_dmabuf_mr"));
  report("newer call by version", dlvsym(verbs, "ibv_reg_dmabuf_mr", "IBVERBS_1.12"));
  report("other library's call", dlsym(verbs, "rdma_create_id"));
}

/* The tracer's first call makes dl calls of its own, and any that succeeds would erase the host's error. */
static void pending_error(char** args) {
  void* library = load(args[0]);
  void (*write_ten)(void) = dlsym(library, "write_ten");
  NEED(!dlopen("/nowhere/libabsent.so", RTLD_NOW));
  write_ten();
  const char* error = dlerror();
  printf("pending: %s\n", error ? error : "none");
  write_ten();
  error = dlerror();
  printf("pending: %s\n", error ? error : "none");
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(plugin),    SCENARIO(reload),       SCENARIO(look_up),
                                          SCENARIO(first_abi), SCENARIO(absent_calls), SCENARIO(pending_error)};
  return RUN_SCENARIO(table, argc, argv);
}
