/* The objects of the stand-in libibverbs, and what its files ask of one another. */
#pragma once

#include <infiniband/verbs.h>
#include <semaphore.h>
#include <stdbool.h>

#include "private.h"
#include "settings.h"

enum {
  MAX_QP = 4000,
  MAX_QP_WR = 4096,
  MAX_SGE = 8,
  MAX_INLINE = 64,
  MAX_CQE = 65536,
  MAX_MR = 65536,
  MAX_ASYNC_EVENTS = 16,
  GID_COUNT = 2,
};

/* What follows an ibv_context in memory. A verbs_context of any length may precede it. */
struct context {
  struct ibv_context base;
  sem_t events_ready;
  struct ibv_async_event events[MAX_ASYNC_EVENTS];
  unsigned events_raised, events_taken;
};

struct pd {
  struct ibv_pd base;
  int users;
};

struct ah {
  struct ibv_ah base;
  struct ibv_ah_attr attr;
};

struct completion {
  struct ibv_wc wc;
  uint64_t ready_ns; /* It cannot be polled before this. */
  struct qp* sender; /* Polling it frees this QP's send queue up to `sends`. */
  uint64_t sends;
};

struct cq {
  union {
    struct ibv_cq base;
    struct ibv_cq_ex extended;
  };
  struct completion* entries;
  uint64_t added, polled;
  struct completion current; /* The one that the read_* slots describe. */
  int users;
  bool armed, overrun;
  uint32_t events_got;
};

struct request {
  struct ibv_send_wr wr; /* A receive uses wr_id and num_sge only. */
  struct ibv_sge sges[MAX_SGE];
  char inline_data[MAX_INLINE];
};

struct queue {
  struct request* requests;
  uint32_t size;
  uint64_t posted, executed;
};

struct qp {
  union {
    struct ibv_qp base;
    struct ibv_qp_ex extended;
  };
  struct ibv_qp_attr attr;
  bool signal_all, is_extended;
  struct queue sends, receives;
  uint64_t sends_freed;
  uint32_t batch_size; /* Requests built since wr_start, which sit just past sends.posted. */
  int batch_error;
};

/* One lock guards the whole device. It is never held while an exported function is called, or across a wait. */
void lock(void);
void unlock(void);

/* device.c */
void* fail_with(int error);
union ibv_gid own_gid(int index);
void raise_event(struct ibv_context* context, struct ibv_async_event event);

/* memory.c */
bool region_covers(const struct ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length, unsigned access);

/* cq.c, extended_cq.c */
struct cq* new_cq(struct ibv_context* context, const struct ibv_cq_init_attr_ex* attr);
void add_completion(struct ibv_cq* cq, struct completion completion);
bool take_completion(struct cq* cq, struct completion* completion);
void detach_from_cq(struct ibv_cq* cq, const struct qp* qp);
int poll_cq(struct ibv_cq* cq, int room, struct ibv_wc* wc);
int req_notify_cq(struct ibv_cq* cq, int solicited_only);
uint64_t now_ns(void);

/* qp.c, extended_qp.c */
struct qp* find_qp(const struct ibv_ah_attr* path, uint32_t qp_num);
bool is_remote(const struct ibv_ah_attr* path, uint32_t qp_num);
struct qp* qp_awaiting_remote(void);
void install_wr_slots(struct qp* qp);

/* post.c, wire.c */
int post_send(struct ibv_qp* qp, struct ibv_send_wr* wr, struct ibv_send_wr** bad_wr);
int post_recv(struct ibv_qp* qp, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad_wr);
int stage_send(struct qp* qp, uint32_t offset, const struct ibv_send_wr* wr);
void run_queues(struct qp* qp);

static inline struct request* request_at(const struct queue* queue, uint64_t position) {
  return &queue->requests[position % queue->size];
}
