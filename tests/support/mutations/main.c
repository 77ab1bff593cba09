/* usage: mutate KIND.MISTAKE [--twins] [--two-processes]
 *
 * Runs the program of that kind with that one mistake; "none" is no mistake. With --twins it first runs it three times
 * correctly, so that the trace has instances that worked. It prints "passed" or "failed: ...". It needs Soft-RoCE. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mutate.h"

enum { SHARED_BYTES = 1 << 16 };

struct ibv_context* context;
struct ibv_pd* pd;
struct ibv_pd* other_pd;
struct ibv_pd* pd_of_other_context;
struct ibv_cq* cq_of_other_context;
union ibv_gid own_gid;
union ibv_gid own_group;

static const char* mistake;
static bool is_last_round;
static bool has_two_processes;
static enum side own_side;
static struct {
  atomic_int steps[2];
  atomic_bool has_failed;
  _Alignas(16) char memory[];
} * both;

bool is_wrong(const char* name) { return is_last_round && strcmp(mistake, name) == 0; }

bool is_mine(enum side side) { return !has_two_processes || side == own_side; }

__attribute__((noreturn)) static void finish(int status) {
  if (has_two_processes && own_side == A) wait(NULL);
  exit(status);
}

void wait_for_other_side(void) {
  if (!has_two_processes) return;
  const int step = ++both->steps[own_side];
  while (both->steps[!own_side] < step) {
    if (both->has_failed) finish(0);
    usleep(500);
  }
}

void fail(const char* what) {
  printf("failed: %.60s (errno %d)\n", what, errno);
  fflush(stdout);
  both->has_failed = true;
  finish(1);
}

void* shared(size_t size) {
  static size_t used;
  used += (size + 15) / 16 * 16;
  return both->memory + used - (size + 15) / 16 * 16;
}

static void open_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  NEED(devices && devices[0] && (context = ibv_open_device(devices[0])));
  struct ibv_context* other_context = ibv_open_device(devices[0]);
  NEED((pd = ibv_alloc_pd(context)) && (other_pd = ibv_alloc_pd(context)));
  NEED(other_context && (pd_of_other_context = ibv_alloc_pd(other_context)));
  NEED(cq_of_other_context = ibv_create_cq(other_context, 16, NULL, NULL, 0));
  NEED(ibv_query_gid(context, 1, 1, &own_gid) == 0);
  own_group = (union ibv_gid){{0xff, 0x0e, [14] = getpid() >> 8, [15] = getpid()}};
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } kinds[] = {{"rc", run_rc},   {"mw", run_mw}, {"uc", run_uc}, {"ud", run_ud},
               {"srq", run_srq}, {"cm", run_cm}, {"ex", run_ex}, {"events", run_events}};
  const char* kind = argc > 1 ? strsep(&argv[1], ".") : "";
  mistake = argc > 1 ? argv[1] : NULL;
  void (*run)(void) = NULL;
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) run = strcmp(kind, kinds[i].name) == 0 ? kinds[i].run : run;
  if (!run || !mistake) return fputs("usage: mutate KIND.MISTAKE [--twins] [--two-processes]\n", stderr), 2;
  int rounds = 1;
  for (int i = 2; i < argc; i++) {
    if (strcmp(argv[i], "--twins") == 0) rounds = 4;
    if (strcmp(argv[i], "--two-processes") == 0) has_two_processes = true;
  }
  both = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (has_two_processes && fork() == 0) own_side = B;
  open_device();
  while (rounds-- > 0) {
    is_last_round = rounds == 0;
    run();
  }
  if (own_side == A) puts("passed");
  finish(0);
}
