// The kernel's RDMA_VERBS_IOCTL: a method of an object, with a list of attributes.
#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "commands.h"
#include "events.h"
#include "host.h"

enum { MAX_COMMAND_WORDS = 64, MAX_MAILBOX_SIZE = 1024, UAR_PAGE_SIZE = 4096 };

// In every mlx5 method that has a handle or a descriptor, it is the driver's first attribute.
enum { ATTR_HANDLE = 1 << UVERBS_ID_NS_SHIFT };

// An attribute that the call lacks reads as empty.
static struct ib_uverbs_attr* attribute(struct ib_uverbs_ioctl_hdr* call, uint16_t id) {
  static struct ib_uverbs_attr absent;
  for (uint32_t i = 0; i < call->num_attrs; ++i)
    if (call->attrs[i].attr_id == id) return &call->attrs[i];
  absent = (struct ib_uverbs_attr){0};
  return &absent;
}

// An input of up to 8 bytes lies in the attribute itself.
static void copy_in(struct ib_uverbs_ioctl_hdr* call, uint16_t id, void* to, size_t size) {
  const struct ib_uverbs_attr* input = attribute(call, id);
  memcpy(to, input->len <= sizeof input->data ? &input->data : (const void*)input->data, MIN(size, input->len));
}

static void copy_out(struct ib_uverbs_ioctl_hdr* call, uint16_t id, const void* from, size_t size) {
  struct ib_uverbs_attr* output = attribute(call, id);
  if (output->len == 0) return;
  memset((void*)output->data, 0, output->len);
  memcpy((void*)output->data, from, MIN(size, output->len));
  output->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

static void copy_out_u32(struct ib_uverbs_ioctl_hdr* call, uint16_t id, uint32_t value) {
  copy_out(call, id, &value, sizeof value);
}

// Carries one of the commands that older kernels took by write().
static int invoke_write(int context, struct ib_uverbs_ioctl_hdr* call) {
  uint64_t in[MAX_COMMAND_WORDS] = {0};
  uint64_t driver_in[MAX_COMMAND_WORDS] = {0};
  uint64_t out[MAX_COMMAND_WORDS] = {0};
  uint64_t driver_out[MAX_COMMAND_WORDS] = {0};
  copy_in(call, UVERBS_ATTR_CORE_IN, in, sizeof in);
  copy_in(call, UVERBS_ATTR_UHW_IN, driver_in, sizeof driver_in);
  const struct command command = {context, in, driver_in, out, driver_out};
  const int error = run_verbs_command(attribute(call, UVERBS_ATTR_WRITE_CMD)->data, &command);
  if (error) return error;
  copy_out(call, UVERBS_ATTR_CORE_OUT, out, sizeof out);
  copy_out(call, UVERBS_ATTR_UHW_OUT, driver_out, sizeof driver_out);
  return 0;
}

// In every DEVX method, the outbox is the attribute after the inbox. It is filled on failure too.
static int pass_to_firmware(int context, struct ib_uverbs_ioctl_hdr* call, uint16_t inbox_id) {
  uint8_t in[MAX_MAILBOX_SIZE] = {0};
  uint8_t out[MAX_MAILBOX_SIZE] = {0};
  struct object* made = NULL;
  copy_in(call, inbox_id, in, sizeof in);
  const int error = run_firmware_command(context, in, out, &made);
  if (made && inbox_id != ATTR_HANDLE) attribute(call, ATTR_HANDLE)->data = id_of(made);
  copy_out(call, inbox_id + 1, out, sizeof out);
  return error;
}

// The library maps the device at the offset given here. That is plain memory, so ringing a doorbell does nothing.
static int alloc_uar(int context, struct ib_uverbs_ioctl_hdr* call) {
  const uint32_t id = id_of(create_object(context, KIND_UAR));
  const uint64_t offset = 0;
  attribute(call, ATTR_HANDLE)->data = id;
  copy_out(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, &offset, sizeof offset);
  copy_out_u32(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, UAR_PAGE_SIZE);
  copy_out_u32(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, id);
  return 0;
}

static int register_umem(int context, struct ib_uverbs_ioctl_hdr* call) {
  const uint64_t address = attribute(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR)->data;
  const uint64_t length = attribute(call, MLX5_IB_ATTR_DEVX_UMEM_REG_LEN)->data;
  const int error = check_pinnable(address, length, attribute(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS)->data);
  if (error) return error;
  struct object* umem = create_object(context, KIND_UMEM);
  umem->memory.address = address;
  attribute(call, ATTR_HANDLE)->data = id_of(umem);
  copy_out_u32(call, MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, id_of(umem));
  return 0;
}

static int create_event_channel(struct ib_uverbs_ioctl_hdr* call) {
  const int fd = open_event_file();
  if (fd < 0) return -fd;
  attribute(call, ATTR_HANDLE)->data_s64 = fd;
  return 0;
}

// A subscription is taken to be for a CQ's completions or a QP's last WQE, on a channel that omits event data.
static int subscribe_to_events(int context, struct ib_uverbs_ioctl_hdr* call) {
  const uint64_t handle = attribute(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE)->data;
  struct object* object = find_own_object(context, handle, KIND_ANY);
  if (!object || !object->is_devx) return EOPNOTSUPP;
  object->channel = attribute(call, ATTR_HANDLE)->data_s64;
  object->cookie = attribute(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE)->data;
  return 0;
}

#define MLX5_METHOD(object, method) (MLX5_IB_OBJECT_##object << 16 | MLX5_IB_METHOD_##method)

static int dispatch(int context, struct ib_uverbs_ioctl_hdr* call) {
  switch (call->object_id << 16 | call->method_id) {
    case UVERBS_OBJECT_DEVICE << 16 | UVERBS_METHOD_INVOKE_WRITE: return invoke_write(context, call);
    // NCCL and UCX probe for dma-buf support with descriptor -1, and expect this.
    case UVERBS_OBJECT_MR << 16 | UVERBS_METHOD_REG_DMABUF_MR: return EBADF;
    case MLX5_METHOD(DEVX, DEVX_OTHER): return pass_to_firmware(context, call, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
    case MLX5_METHOD(DEVX_OBJ, DEVX_OBJ_CREATE):
      return pass_to_firmware(context, call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
    case MLX5_METHOD(DEVX_OBJ, DEVX_OBJ_MODIFY):
      return pass_to_firmware(context, call, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
    case MLX5_METHOD(DEVX_OBJ, DEVX_OBJ_QUERY):
      return pass_to_firmware(context, call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN);
    case MLX5_METHOD(DEVX_OBJ, DEVX_OBJ_DESTROY):
    case MLX5_METHOD(DEVX_UMEM, DEVX_UMEM_DEREG):
    case MLX5_METHOD(UAR, UAR_OBJ_DESTROY):
      return destroy_object(find_own_object(context, attribute(call, ATTR_HANDLE)->data, KIND_ANY));
    case MLX5_METHOD(UAR, UAR_OBJ_ALLOC): return alloc_uar(context, call);
    case MLX5_METHOD(DEVX_UMEM, DEVX_UMEM_REG): return register_umem(context, call);
    case MLX5_METHOD(DEVX_ASYNC_EVENT_FD, DEVX_ASYNC_EVENT_FD_ALLOC): return create_event_channel(call);
    case MLX5_METHOD(DEVX, DEVX_SUBSCRIBE_EVENT): return subscribe_to_events(context, call);
    case MLX5_METHOD(DEVX, DEVX_QUERY_EQN): copy_out_u32(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, 1); return 0;
    // On this answer the library sends the older command, if there is one.
    default: return EPROTONOSUPPORT;
  }
}

int run_ioctl(int context, struct ib_uverbs_ioctl_hdr* call) {
  const int error = dispatch(context, call);
  if (error && is_switched_on("FAKE_MLX5_DEBUG")) {
    const bool is_write = call->object_id == UVERBS_OBJECT_DEVICE && call->method_id == UVERBS_METHOD_INVOKE_WRITE;
    fprintf(stderr, "simulated mlx5: object %#x, method %#x, command %#llx: %s\n", call->object_id, call->method_id,
            is_write ? attribute(call, UVERBS_ATTR_WRITE_CMD)->data : 0, strerror(error));
  }
  return error;
}
