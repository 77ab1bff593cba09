/* Brings libibverbs into a host that did not link it. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "loop.h"

void write_ten(void) {
  short_session(10);
  puts("done");
}

/* The plugin is RTLD_LOCAL, so these are found only if dlsym still takes the plugin for its caller. */
void look_up_own_scope(void) {
  printf("own symbol %s\n", dlsym(RTLD_DEFAULT, "write_ten") ? "found" : "absent");
  __typeof__(&ibv_get_device_list) get_device_list = dlsym(RTLD_DEFAULT, "ibv_get_device_list");
  printf("devices %s\n", get_device_list && get_device_list(NULL) ? "found" : "absent");
}

static atomic_int walk_stage;

static int hold_loaders_lock(struct dl_phdr_info* module, size_t size, void* unused) {
  walk_stage = 1;
  while (walk_stage == 1) usleep(1000);
  return 1;
}

static void* walk_slowly(void* unused) {
  dl_iterate_phdr(hold_loaders_lock, NULL);
  return NULL;
}

static void wait_for_event(const struct loop* loop) {
  struct ibv_cq* cq;
  void* context;
  NEED(!ibv_req_notify_cq(loop->cq, 0) && !loop_post(loop, IBV_WR_RDMA_WRITE, 1));
  NEED(!ibv_get_cq_event(loop->cq->channel, &cq, &context));
  ibv_ack_cq_events(cq, 1);
  await_completion(cq);
}

/* The exported calls of the data path go on while another thread holds the loader's lock. */
void wait_beside_loader(void) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  NEED(loop.cq = ibv_create_cq(loop.context, 2 * LOOP_DEPTH, NULL, ibv_create_comp_channel(loop.context), 0));
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  wait_for_event(&loop);
  pthread_t thread;
  NEED(!pthread_create(&thread, NULL, walk_slowly, NULL));
  while (walk_stage == 0) usleep(1000);
  wait_for_event(&loop);
  walk_stage = 2;
  pthread_join(thread, NULL);
  puts("done");
}
