/* Small, correct programs with two ends, in which one argument or step can be made wrong by name. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

enum side { A, B };

/* Whether this is the mistake to make, and the round to make it in. */
bool is_wrong(const char* name);
#define OR_WRONG(right, name, wrong) (is_wrong(name) ? (wrong) : (right))

/* With two processes, both go through all steps together, and each does those of its own side. */
bool is_mine(enum side side);
void wait_for_other_side(void);
#define STEP(side, ...)    \
  do {                     \
    if (is_mine(side)) {   \
      __VA_ARGS__;         \
    }                      \
    wait_for_other_side(); \
  } while (0)

/* Prints "failed: WHAT" and exits with 1. The other process then exits with 0. */
__attribute__((noreturn)) void fail(const char* what);
#define NEED(condition) ((condition) ? (void)0 : fail(#condition))

/* Zeroed memory that both processes see at the same address. */
void* shared(size_t size);

/* What each process opens for itself. */
extern struct ibv_context* context;
extern struct ibv_pd* pd;
extern struct ibv_pd* other_pd;
extern struct ibv_pd* pd_of_other_context;
extern struct ibv_cq* cq_of_other_context;
extern union ibv_gid own_gid;
extern union ibv_gid own_group; /* A multicast group that no other process joins. */

void run_rc(void);
void run_mw(void);
void run_uc(void);
void run_ud(void);
void run_srq(void);
void run_cm(void);
void run_ex(void);
void run_events(void);
