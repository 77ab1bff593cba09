// usage: RING_NCCL=/path/to/libnccl.so.2 nccl_ring RANKS [SCENARIO]
//
// Runs NCCL's InfiniBand transport on host memory, with no GPU. This file is the launcher, which prints how each rank
// ended. nccl_rank.c has a rank's work, and README.md the scenarios and variables.
#include "nccl_ring.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_RANKS = 256 };

static const char* const SCENARIOS[] = {"ok",    "pause", "resume", "queued", "kill", "quit",
                                        "stall", "hang",  "slow",   "dereg",  "gid"};

const char* scenario;
int ranks;

static volatile pid_t running[MAX_RANKS];
static int stop_signal;

bool is_scenario(const char* name) { return strcmp(scenario, name) == 0; }

int setting(const char* variable, int fallback) {
  const char* value = getenv(variable);
  return value ? atoi(value) : fallback;
}

static char* decimal(int number) {
  char* text;
  if (asprintf(&text, "%d", number) < 0) abort();
  return text;
}

static void stop_ranks(int unused_signal) {
  for (int rank = 0; rank < ranks; ++rank)
    if (running[rank] > 0) kill(running[rank], stop_signal);
}

// Each rank is this program again, with torchrun's variables, and its two pipes as further arguments.
static void start_ranks(void) {
  const char* program = realpath("/proc/self/exe", NULL);
  int pipes[MAX_RANKS][2];
  setenv("WORLD_SIZE", decimal(ranks), true);
  setenv("NCCL_SOCKET_IFNAME", "=lo", true);
  setenv("NCCL_DEBUG", "WARN", false);
  for (int rank = 0; rank < ranks; ++rank)
    if (pipe(pipes[rank]) != 0) err(2, "pipe");
  for (int rank = 0; rank < ranks; ++rank) {
    running[rank] = fork();
    if (running[rank] != 0) continue;
    setenv("RANK", decimal(rank), true);
    if (is_scenario("gid") && rank == ranks / 2) setenv("NCCL_IB_GID_INDEX", decimal(setting("RING_GID", 7)), true);
    execl(program, program, decimal(ranks), scenario, decimal(pipes[rank][1]), decimal(pipes[(rank + 1) % ranks][0]),
          NULL);
    err(2, "cannot start %s", program);
  }
}

static int await_ranks(void) {
  const int grace_ms = setting("RING_GRACE", 0);
  stop_signal = setting("RING_SIGNAL", SIGTERM);
  signal(SIGALRM, stop_ranks);
  alarm(setting("RING_LIMIT", 10));

  int statuses[MAX_RANKS] = {0};
  bool has_failed = false;
  int status;
  for (pid_t pid = wait(&status); pid > 0; pid = wait(&status)) {
    for (int rank = 0; rank < ranks; ++rank) {
      if (running[rank] != pid) continue;
      running[rank] = 0;
      statuses[rank] = status;
    }
    if (status != 0 && !has_failed && grace_ms > 0) {
      usleep(grace_ms * 1000);
      stop_ranks(0);
    }
    has_failed |= status != 0;
  }

  printf("endings:");
  for (int rank = 0; rank < ranks; ++rank) {
    status = statuses[rank];
    printf(" %s", WIFEXITED(status) ? decimal(WEXITSTATUS(status)) : sigabbrev_np(WTERMSIG(status)));
  }
  printf("\n");
  return has_failed;
}

int main(int argc, char** argv) {
  setlinebuf(stdout);
  ranks = argc > 1 ? atoi(argv[1]) : 0;
  scenario = argc > 2 ? argv[2] : "ok";
  bool is_known = false;
  for (size_t i = 0; i < sizeof SCENARIOS / sizeof SCENARIOS[0]; ++i) is_known |= is_scenario(SCENARIOS[i]);
  if (ranks < 2 || ranks > MAX_RANKS || !is_known || !getenv("RING_NCCL"))
    errx(2, "usage: RING_NCCL=LIBRARY nccl_ring RANKS [ok|pause|resume|queued|kill|quit|stall|hang|slow|dereg|gid]");

  if (argc == 5) return run_rank(atoi(argv[3]), atoi(argv[4]));
  start_ranks();
  return await_ranks();
}
