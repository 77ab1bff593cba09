/* The one device, its contexts and their asynchronous events. */
#include <sys/mman.h>
#include <unistd.h>

#include "provider.h"

#undef ibv_query_port

static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

static struct ibv_device device = {.node_type = IBV_NODE_CA,
                                   .transport_type = IBV_TRANSPORT_IB,
                                   .name = "standin0",
                                   .dev_name = "uverbs0",
                                   .dev_path = "/sys/class/infiniband_verbs/standin0",
                                   .ibdev_path = "/sys/class/infiniband/standin0"};
static struct ibv_device* device_list[] = {&device, NULL};

void lock(void) { pthread_mutex_lock(&device_lock); }
void unlock(void) { pthread_mutex_unlock(&device_lock); }

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(lock, unlock, unlock); }

void* fail_with(int error) {
  errno = error;
  return NULL;
}

/* Index 0 is link-local. Index 1 is ::ffff:10.0.0.1 on host 0, ::ffff:10.0.0.2 on host 1, and so on. */
union ibv_gid own_gid(int index) {
  union ibv_gid gid = {0};
  gid.global.subnet_prefix = index ? 0 : htobe64(0xfe80ULL << 48);
  gid.global.interface_id = htobe64(0xffff0a000001ULL + settings.host);
  return gid;
}

struct ibv_device** ibv_get_device_list(int* num_devices) {
  if (planted_failure(__func__)) return NULL;
  if (num_devices) *num_devices = 1;
  return device_list;
}

void ibv_free_device_list(struct ibv_device** list) {}
const char* ibv_get_device_name(struct ibv_device* named) { return named->name; }
__be64 ibv_get_device_guid(struct ibv_device* named) { return own_gid(0).global.interface_id; }
int ibv_fork_init(void) { return 0; }

static void describe_device(struct ibv_device_attr* attr) {
  *attr = (struct ibv_device_attr){.fw_ver = "1.0",
                                   .node_guid = own_gid(0).global.interface_id,
                                   .vendor_id = settings.provider == PROVIDER_EFA ? 0x1d0f : 0,
                                   .max_mr_size = UINT64_MAX,
                                   .max_qp = MAX_QP,
                                   .max_qp_wr = MAX_QP_WR,
                                   .max_sge = MAX_SGE,
                                   .max_sge_rd = MAX_SGE,
                                   .max_cq = INT32_MAX,
                                   .max_cqe = MAX_CQE,
                                   .max_mr = MAX_MR,
                                   .max_pd = INT32_MAX,
                                   .max_ah = INT32_MAX,
                                   .max_qp_rd_atom = 16,
                                   .max_qp_init_rd_atom = 16,
                                   .max_pkeys = 1,
                                   .phys_port_cnt = 1};
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* device_attr) {
  describe_device(device_attr);
  return 0;
}

static int query_device_ex(struct ibv_context* context, const struct ibv_query_device_ex_input* input,
                           struct ibv_device_attr_ex* attr, size_t attr_size) {
  memset(attr, 0, attr_size);
  describe_device(&attr->orig_attr);
  return 0;
}

static int query_port(struct ibv_context* context, uint8_t port_num, struct ibv_port_attr* attr, size_t length) {
  const struct ibv_port_attr port = {.state = IBV_PORT_ACTIVE,
                                     .max_mtu = IBV_MTU_4096,
                                     .active_mtu = IBV_MTU_1024,
                                     .gid_tbl_len = GID_COUNT,
                                     .max_msg_sz = 1U << 30,
                                     .pkey_tbl_len = 1,
                                     .active_width = 1,
                                     .active_speed = 1,
                                     .phys_state = 5,
                                     .link_layer = IBV_LINK_LAYER_ETHERNET};
  if (port_num != 1) return EINVAL;
  memset(attr, 0, length);
  memcpy(attr, &port, length < sizeof port ? length : sizeof port);
  return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port_num, struct _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, (struct ibv_port_attr*)port_attr,
                    offsetof(struct ibv_port_attr, port_cap_flags2));
}

static int describe_gid(uint32_t port_num, uint32_t index, struct ibv_gid_entry* entry) {
  if (port_num != 1 || index >= GID_COUNT) return EINVAL;
  *entry = (struct ibv_gid_entry){
      .gid = own_gid((int)index), .gid_index = index, .port_num = 1, .gid_type = IBV_GID_TYPE_ROCE_V2};
  return 0;
}

int _ibv_query_gid_ex(struct ibv_context* context, uint32_t port_num, uint32_t gid_index, struct ibv_gid_entry* entry,
                      uint32_t flags, size_t entry_size) {
  return describe_gid(port_num, gid_index, entry);
}

int ibv_query_gid(struct ibv_context* context, uint8_t port_num, int index, union ibv_gid* gid) {
  struct ibv_gid_entry entry;
  int error = describe_gid(port_num, index, &entry);
  if (error) {
    errno = error;
    return -1;
  }
  *gid = entry.gid;
  return 0;
}

/* A context takes two pages: a guard, then the verbs_context from the first byte that its `sz` admits. Whoever reads or
 * patches a slot that a shorter table lacks therefore crashes. */
static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static size_t first_valid_offset(void) {
  switch (settings.context) {
    case CONTEXT_SHORT: return offsetof(struct verbs_context, query_device_ex);
    case CONTEXT_LEGACY: return offsetof(struct verbs_context, context);
    default: return 0;
  }
}

static void fill_extended_slots(struct verbs_context* table) {
  table->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  table->sz = sizeof *table - first_valid_offset();
  if (settings.context == CONTEXT_EMPTY) return;
  table->query_device_ex = query_device_ex;
  if (settings.provider != PROVIDER_SIW) table->create_qp_ex = standin_create_qp;
  if (settings.context == CONTEXT_SHORT) return;
  table->query_port = query_port;
  if (settings.provider != PROVIDER_SIW) table->create_cq_ex = standin_create_cq;
}

static struct ibv_context* open_device(struct ibv_device* opened) {
  char* guard = mmap(NULL, 2 * page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (guard == MAP_FAILED || mprotect(guard, page_size(), PROT_NONE)) return NULL;
  struct verbs_context* table = (struct verbs_context*)(guard + page_size() - first_valid_offset());
  struct context* context = (struct context*)&table->context;
  context->base = (struct ibv_context){
      .device = opened,
      .ops = {.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv},
      .cmd_fd = -1,
      .async_fd = -1,
      .num_comp_vectors = 1};
  sem_init(&context->events_ready, 0, 0);
  if (settings.context != CONTEXT_LEGACY) fill_extended_slots(table);
  return &context->base;
}

struct ibv_context* ibv_open_device(struct ibv_device* opened) {
  return planted_failure(__func__) ? NULL : open_device(opened);
}

int ibv_close_device(struct ibv_context* context) {
  munmap((char*)context - (uintptr_t)context % page_size() - page_size(), 2 * page_size());
  return 0;
}

void raise_event(struct ibv_context* base, struct ibv_async_event event) {
  struct context* context = (struct context*)base;
  if (context->events_raised - context->events_taken == MAX_ASYNC_EVENTS) return;
  context->events[context->events_raised++ % MAX_ASYNC_EVENTS] = event;
  sem_post(&context->events_ready);
}

int ibv_get_async_event(struct ibv_context* base, struct ibv_async_event* event) {
  struct context* context = (struct context*)base;
  if (sem_wait(&context->events_ready)) return -1;
  lock();
  *event = context->events[context->events_taken++ % MAX_ASYNC_EVENTS];
  unlock();
  return 0;
}

void ibv_ack_async_event(struct ibv_async_event* event) {}
