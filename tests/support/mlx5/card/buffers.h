// Lists of buffers, each in some process: what a request's keys and addresses resolve to.
#pragma once

#include <infiniband/mlx5dv.h>

#include "objects.h"

// As many as a WQE has segments, and a datagram's GRH.
enum { MAX_BUFFERS = MAX_WQE_SIZE / sizeof(struct mlx5_wqe_data_seg) + 1 };

struct buffer {
  pid_t pid;
  uint64_t address;
  uint64_t length;
};

struct buffers {
  uint64_t length;
  uint32_t count;
  struct buffer at[MAX_BUFFERS];
};

// Adds memory of this process, which needs no key.
void add_own_buffer(struct buffers* list, const void* address, uint64_t length);

// These return false if the key does not give `qp` that access to the whole range.
bool add_keyed_buffer(struct buffers* list, const struct object* qp, uint32_t key, uint64_t iova, uint64_t length,
                      uint32_t access);
bool add_segment(struct buffers* list, const struct object* qp, const struct mlx5_wqe_data_seg* segment,
                 uint32_t access);

// Copies until either list ends.
void copy_buffers(const struct buffers* to, const struct buffers* from);
