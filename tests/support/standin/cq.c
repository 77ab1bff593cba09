/* Completion queues and their event channels. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "provider.h"

struct channel {
  struct ibv_comp_channel base;
  int write_fd;
};

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

struct ibv_comp_channel* ibv_create_comp_channel(struct ibv_context* context) {
  int ends[2];
  if (planted_failure(__func__) || pipe(ends)) return NULL;
  struct channel* channel = malloc(sizeof *channel);
  *channel = (struct channel){{.context = context, .fd = ends[0]}, ends[1]};
  return &channel->base;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel* channel) {
  close(channel->fd);
  close(((struct channel*)channel)->write_fd);
  free(channel);
  return 0;
}

struct cq* new_cq(struct ibv_context* context, const struct ibv_cq_init_attr_ex* attr) {
  if (planted_failure("ibv_create_cq")) return NULL;
  if (attr->cqe < 1 || attr->cqe > MAX_CQE) return fail_with(EINVAL);
  struct cq* cq = calloc(1, sizeof *cq);
  cq->base = (struct ibv_cq){.context = context,
                             .channel = attr->channel,
                             .cq_context = attr->cq_context,
                             .cqe = (int)attr->cqe,
                             .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .cond = PTHREAD_COND_INITIALIZER};
  cq->entries = calloc(attr->cqe, sizeof *cq->entries);
  return cq;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int cqe, void* cq_context, struct ibv_comp_channel* channel,
                             int comp_vector) {
  struct ibv_cq_init_attr_ex attr = {.cqe = cqe, .cq_context = cq_context, .channel = channel};
  return (struct ibv_cq*)new_cq(context, &attr);
}

int ibv_destroy_cq(struct ibv_cq* base) {
  struct cq* cq = (struct cq*)base;
  if (cq->users) return EBUSY;
  pthread_mutex_lock(&base->mutex);
  while (base->comp_events_completed != cq->events_got) pthread_cond_wait(&base->cond, &base->mutex);
  pthread_mutex_unlock(&base->mutex);
  free(cq->entries);
  free(cq);
  return 0;
}

void detach_from_cq(struct ibv_cq* base, const struct qp* qp) {
  struct cq* cq = (struct cq*)base;
  for (uint64_t i = cq->polled; i < cq->added; i++)
    if (cq->entries[i % base->cqe].sender == qp) cq->entries[i % base->cqe].sender = NULL;
  cq->users--;
}

void add_completion(struct ibv_cq* base, struct completion completion) {
  struct cq* cq = (struct cq*)base;
  if (cq->added - cq->polled == (uint64_t)base->cqe) {
    if (!cq->overrun) raise_event(base->context, (struct ibv_async_event){{.cq = base}, IBV_EVENT_CQ_ERR});
    cq->overrun = true;
    return;
  }
  cq->entries[cq->added++ % base->cqe] = completion;
  if (cq->armed && base->channel) {
    void* address = base;
    cq->armed = write(((struct channel*)base->channel)->write_fd, &address, sizeof address) < 0;
  }
}

bool take_completion(struct cq* cq, struct completion* completion) {
  lock();
  const struct completion* oldest = &cq->entries[cq->polled % cq->base.cqe];
  bool ready = cq->polled < cq->added && (!oldest->ready_ns || oldest->ready_ns <= now_ns());
  if (ready) {
    *completion = *oldest;
    cq->polled++;
    if (oldest->sender) oldest->sender->sends_freed = oldest->sends;
  }
  unlock();
  return ready;
}

int poll_cq(struct ibv_cq* cq, int room, struct ibv_wc* wc) {
  int count = 0;
  for (struct completion next; count < room && take_completion((struct cq*)cq, &next); count++) {
    /* siw never writes this field, so the caller's old bytes remain. */
    if (settings.provider == PROVIDER_SIW) next.wc.src_qp = wc[count].src_qp;
    wc[count] = next.wc;
  }
  return count;
}

int req_notify_cq(struct ibv_cq* cq, int solicited_only) {
  lock();
  ((struct cq*)cq)->armed = true;
  unlock();
  return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel* channel, struct ibv_cq** cq, void** cq_context) {
  void* address;
  if (read(channel->fd, &address, sizeof address) != sizeof address) return -1;
  ((struct cq*)address)->events_got++;
  *cq = address;
  *cq_context = (*cq)->cq_context;
  return 0;
}

void ibv_ack_cq_events(struct ibv_cq* cq, unsigned nevents) {
  pthread_mutex_lock(&cq->mutex);
  cq->comp_events_completed += nevents;
  pthread_cond_signal(&cq->cond);
  pthread_mutex_unlock(&cq->mutex);
}
