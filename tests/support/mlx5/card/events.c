#include "events.h"

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <sys/socket.h>

enum { MAX_DESCRIPTORS = 4096, MAX_UNREAD_EVENTS = 1024, ARM_WORD = 1 };

// The first request for notification writes 0 to the arm word, so the card keeps a value there that no request has.
static const uint32_t NOT_ARMED = UINT32_MAX;

struct descriptor* descriptor_of(int fd) {
  static struct descriptor descriptors[MAX_DESCRIPTORS];
  return fd >= 0 && fd < MAX_DESCRIPTORS ? &descriptors[fd] : NULL;
}

int open_event_file(void) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -errno;
  struct descriptor* reader = descriptor_of(ends[0]);
  if (reader) reader->writer_fd = ends[1];
  return ends[0];
}

static bool send_event(int fd, const void* event, size_t size) {
  const struct descriptor* reader = descriptor_of(fd);
  return reader && reader->writer_fd != 0 && send(reader->writer_fd, event, size, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

// Drains the file and sends again the events of other objects. Every kind of event begins with its cookie.
static uint32_t retract_events(int fd, uint64_t cookie) {
  static struct ib_uverbs_async_event_desc kept[MAX_UNREAD_EVENTS];
  uint32_t kept_count = 0;
  uint32_t retracted = 0;
  size_t event_size = 0;
  while (kept_count < MAX_UNREAD_EVENTS) {
    const ssize_t size = recv(fd, &kept[kept_count], sizeof kept[0], MSG_DONTWAIT);
    if (size <= 0) break;
    event_size = size;
    if (kept[kept_count].element == cookie)
      ++retracted;
    else
      ++kept_count;
  }
  for (uint32_t i = 0; i < kept_count; ++i) send_event(fd, &kept[i], event_size);
  return retracted;
}

uint32_t settle_async_events(const struct object* object) {
  if (object->async_events_sent == 0) return 0;
  return object->async_events_sent - retract_events(descriptor_of(object->context)->async_fd, object->cookie);
}

uint32_t settle_completion_events(const struct object* cq) {
  if (cq->completion_events_sent == 0) return 0;
  return cq->completion_events_sent - retract_events(cq->channel, cq->cookie);
}

void raise_async_event(struct object* object, int event_type) { object->events_due |= 1U << event_type; }

static void deliver_async_event(struct object* object, uint32_t type) {
  const struct ib_uverbs_async_event_desc event = {.element = object->cookie, .event_type = type};
  if (!object->is_devx)
    object->async_events_sent += send_event(descriptor_of(object->context)->async_fd, &event, sizeof event);
  else if (type == IBV_EVENT_QP_LAST_WQE_REACHED)  // The only one that UCX subscribes to.
    send_event(object->channel, &object->cookie, sizeof object->cookie);
}

void disarm_cq(struct object* cq) { ((uint32_t*)cq->doorbell)[ARM_WORD] = NOT_ARMED; }

// Compares CQ indices, which wrap at 24 bits.
static bool is_after(uint32_t index, uint32_t other) { return (int32_t)((index - other) << 8) > 0; }

// An armed CQ fires for a CQE that was neither polled before the request nor covered by the previous event.
static void deliver_completion_event(struct object* object) {
  struct cq* cq = &object->cq;
  // Pairs with the library's store in ibv_req_notify_cq.
  const uint32_t request = __atomic_exchange_n((uint32_t*)object->doorbell + ARM_WORD, NOT_ARMED, __ATOMIC_ACQ_REL);
  if (request != NOT_ARMED) {
    cq->arm_request = be32toh(request);
    cq->is_armed = true;
  }
  const uint32_t newest = cq->arm_request & MLX5_CQ_DB_REQ_NOT_SOL ? cq->solicited_until : cq->ring.done;
  if (!cq->is_armed || !is_after(newest, cq->arm_request) || !is_after(newest, cq->notified_until)) return;
  cq->is_armed = false;
  cq->notified_until = cq->ring.done;
  object->completion_events_sent += send_event(object->channel, &object->cookie, sizeof object->cookie);
}

void deliver_events(struct object* object) {
  if (object->kind == KIND_CQ && object->channel >= 0) deliver_completion_event(object);
  for (uint32_t type = 0; object->events_due != 0; ++type, object->events_due >>= 1)
    if (object->events_due & 1) deliver_async_event(object, type);
}
