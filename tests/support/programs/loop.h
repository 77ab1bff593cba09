/* An RC QP connected to itself: the least set-up that carries traffic, on the stand-in and on Soft-RoCE alike. */
#pragma once

#include <infiniband/verbs.h>

#include "scenario.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LOOP_DEPTH = 16, LOOP_BUFFER = 4096, LOOP_GID_INDEX = 1, RNR_RETRY_FOR_EVER = 7 };

struct loop {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_mr* mr;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
  char* buffer;
};

struct ibv_device* first_device(void);

/* A context, a PD and an MR. */
struct loop loop_on(struct ibv_context* context);
/* The same on the first device, with a CQ and a connected QP. */
struct loop loop_open(void);
void loop_close(struct loop* loop);

/* Adds a CQ, unless there is one, and a connected QP. */
void loop_add_qp(struct loop* loop, uint8_t rnr_retry);
void loop_remove_qp(struct loop* loop);

struct ibv_qp_init_attr loop_qp_attr(const struct loop* loop, enum ibv_qp_type type);
struct ibv_qp_init_attr_ex loop_qp_attr_ex(const struct loop* loop, enum ibv_qp_type type);
struct ibv_ah_attr own_path(struct ibv_context* context);
void connect_qp(struct ibv_qp* qp, struct ibv_ah_attr path, uint32_t dest_qp_num, uint8_t rnr_retry);
void connect_to_itself(struct ibv_qp* qp);

/* These post one signalled request of 8 bytes, or one receive of 256, and return what the post did. */
int loop_post(const struct loop* loop, enum ibv_wr_opcode opcode, uint64_t wr_id);
int loop_post_recv(const struct loop* loop, uint64_t wr_id);
/* A write whose buffer ends 64 bytes past its MR, and which so completes with IBV_WC_LOC_PROT_ERR. */
int loop_post_overrun(const struct loop* loop, uint64_t wr_id);
struct ibv_wc await_completion(struct ibv_cq* cq);

/* `count` RDMA writes, each polled before the next. Their wr_ids count up from `first_id`. */
void loop_writes(const struct loop* loop, uint64_t first_id, uint64_t count);
/* Opens a loop, makes `count` writes and closes it. */
void short_session(uint64_t count);
/* An ibv_reg_mr of `length` bytes that fails with EINVAL, and so makes the tracer take a stack. */
void refused_registration(const struct loop* loop, size_t length);

#ifdef __cplusplus
}
#endif
