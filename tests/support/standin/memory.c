/* Protection domains, and the memory regions and address handles in them. */
#include <stdlib.h>

#include "provider.h"

#undef ibv_reg_mr

enum { KEY_SLOT_SHIFT = 8 };

struct mr {
  struct ibv_mr base;
  unsigned access;
};

static struct mr* regions[MAX_MR];
static uint32_t registrations;

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  if (planted_failure(__func__)) return NULL;
  struct pd* pd = calloc(1, sizeof *pd);
  pd->base.context = context;
  return &pd->base;
}

int ibv_dealloc_pd(struct ibv_pd* pd) {
  if (((struct pd*)pd)->users) return EBUSY;
  free(pd);
  return 0;
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  if (planted_failure("ibv_reg_mr")) return NULL;
  if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE)) return fail_with(EINVAL);
  lock();
  struct mr* mr = NULL;
  for (int tries = 0; tries < MAX_MR && !mr; tries++) {
    uint32_t slot = ++registrations % MAX_MR;
    if (regions[slot]) continue;
    /* The low byte tells a stale key from the slot's present one. */
    uint32_t key = slot << KEY_SLOT_SHIFT | (uint8_t)(registrations / MAX_MR);
    mr = regions[slot] = malloc(sizeof *mr);
    *mr = (struct mr){{pd->context, pd, addr, length, .handle = slot, .lkey = key, .rkey = key}, access};
    ((struct pd*)pd)->users++;
  }
  unlock();
  return mr ? &mr->base : fail_with(ENOMEM);
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr* mr) {
  lock();
  regions[mr->handle] = NULL;
  ((struct pd*)mr->pd)->users--;
  unlock();
  free(mr);
  return 0;
}

bool region_covers(const struct ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
  const struct mr* mr = regions[(key >> KEY_SLOT_SHIFT) % MAX_MR];
  if (!mr || mr->base.lkey != key || mr->base.pd != pd || (mr->access & access) != access) return false;
  uint64_t offset = address - (uintptr_t)mr->base.addr;
  return offset <= mr->base.length && length <= mr->base.length - offset;
}

struct ibv_ah* ibv_create_ah(struct ibv_pd* pd, struct ibv_ah_attr* attr) {
  if (planted_failure(__func__)) return NULL;
  if (attr->port_num != 1) return fail_with(EINVAL);
  struct ah* ah = malloc(sizeof *ah);
  *ah = (struct ah){{.context = pd->context, .pd = pd}, *attr};
  return &ah->base;
}

int ibv_destroy_ah(struct ibv_ah* ah) {
  free(ah);
  return 0;
}
