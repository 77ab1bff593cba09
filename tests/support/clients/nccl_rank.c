// One rank of nccl_ring. A step has the traffic of one ring allreduce: 2 * (RANKS - 1) chunks, each sent once the one
// before has arrived, with up to 8 receives posted ahead.
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "nccl_net.h"
#include "nccl_ring.h"

enum { SLOTS = 8, COMPUTE_SECONDS = 3 };

// A connection to a neighbour, with a buffer that has a slot for each chunk in flight.
struct link {
  void* comm;
  void* region;
  char* buffer;
};

// How many of a step's chunks have come how far.
struct progress {
  int step;
  int receives_posted;
  int received;
  int sends_posted;
  int sent;
  void* receives[SLOTS];
  void* sends[SLOTS];
};

static const struct nccl_net* net;
static struct link outgoing;
static struct link incoming;
static void* listener;
static int rank;
static int chunk_bytes;
static int watchdog_seconds;

static bool is_odd_rank_of(const char* name) { return rank == ranks / 2 && is_scenario(name); }
static int chunks_per_step(void) { return 2 * (ranks - 1); }
static int* slot(const struct link* link, int chunk) {
  return (int*)(link->buffer + (size_t)(chunk % SLOTS) * chunk_bytes);
}

static double now_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static void check(int result, const char* what) {
  if (result == 0) return;
  printf("rank %d: %.*s gave %d\n", rank, (int)strcspn(what, "("), what, result);
  exit(1);
}

#define CHECK(call) check(call, #call)

static bool is_done(void* request) {
  int done = 0;
  int size;
  CHECK(net->test(request, &done, &size));
  return done;
}

static void add_buffer(struct link* link) {
  const size_t size = (size_t)SLOTS * chunk_bytes;
  CHECK(posix_memalign((void**)&link->buffer, 4096, size));
  CHECK(net->reg(link->comm, link->buffer, size, NCCL_HOST_MEMORY, &link->region));
}

// Tells the previous rank where this one listens, and connects to the next.
static void join_ring(int to_previous, int from_next) {
  __attribute__((unused)) void* context = NULL;
  int devices = 0;
  void* properties[64];
  // No logger is passed, since the built-in transport logs through NCCL's own.
  CHECK(net->init(SINCE_V11(&context, 1, &(int){-1}, NULL) NULL));
  CHECK(net->devices(&devices));
  check(devices == 0, "the search for a device");
  CHECK(net->properties(0, properties));

  _Alignas(8) char own_handle[NCCL_HANDLE_SIZE] = {0};
  _Alignas(8) char next_handle[NCCL_HANDLE_SIZE];
  CHECK(net->listen(SINCE_V11(context) 0, own_handle, &listener));
  CHECK(write(to_previous, own_handle, NCCL_HANDLE_SIZE) != NCCL_HANDLE_SIZE);
  CHECK(read(from_next, next_handle, NCCL_HANDLE_SIZE) != NCCL_HANDLE_SIZE);
  void* offload = NULL;
  while (!outgoing.comm || !incoming.comm) {
    if (!outgoing.comm) CHECK(net->connect(SINCE_V11(context) 0, next_handle, &outgoing.comm, &offload));
    if (!incoming.comm) CHECK(net->accept(listener, &incoming.comm, &offload));
    sched_yield();
  }
  add_buffer(&outgoing);
  add_buffer(&incoming);
}

static void leave_ring(void) {
  CHECK(net->dereg(outgoing.comm, outgoing.region));
  CHECK(net->dereg(incoming.comm, incoming.region));
  CHECK(net->close_sender(outgoing.comm));
  CHECK(net->close_receiver(incoming.comm));
  CHECK(net->close_listener(listener));
}

static void post_receives(struct progress* progress) {
  while (incoming.region && progress->receives_posted < chunks_per_step() &&
         progress->receives_posted < progress->received + SLOTS) {
    const int chunk = progress->receives_posted++;
    void* data = slot(&incoming, chunk);
    message_size size = chunk_bytes;
    int tag = 0;
    CHECK(net->irecv(incoming.comm, 1, &data, &size, &tag, &incoming.region,
                     SINCE_V11(&(void*){NULL}) & progress->receives[chunk % SLOTS]));
  }
}

// A chunk begins with its number in the whole run, which the receiver checks.
static int chunk_number(const struct progress* progress, int chunk) {
  return progress->step * chunks_per_step() + chunk;
}

static void try_to_send(struct progress* progress) {
  const int chunk = progress->sends_posted;
  if (chunk == chunks_per_step() || chunk > progress->received || chunk == progress->sent + SLOTS) return;
  void** request = &progress->sends[chunk % SLOTS];
  *slot(&outgoing, chunk) = chunk_number(progress, chunk);
  CHECK(net->isend(outgoing.comm, slot(&outgoing, chunk), chunk_bytes, 0, outgoing.region, SINCE_V11(NULL) request));
  if (*request) ++progress->sends_posted;  // There is no request until the receiver has posted.
}

// Where GPUDirect or dma-buf is available, this is an RDMA read on a QP that is connected to itself.
static void flush(int chunk) {
  void* data = slot(&incoming, chunk);
  void* request = NULL;
  if (incoming.region) CHECK(net->iflush(incoming.comm, 1, &data, &chunk_bytes, &incoming.region, &request));
  while (request && !is_done(request)) sched_yield();
}

// Returns false if nothing has completed.
static bool take_completions(struct progress* progress) {
  const bool has_sent = progress->sent < progress->sends_posted && is_done(progress->sends[progress->sent % SLOTS]);
  if (has_sent) ++progress->sent;
  const int chunk = progress->received;
  if (chunk == progress->receives_posted || !is_done(progress->receives[chunk % SLOTS])) return has_sent;
  flush(chunk);
  check(*slot(&incoming, chunk) != chunk_number(progress, chunk), "the check of a chunk");
  ++progress->received;
  return true;
}

static void run_step(int step, bool has_trouble) {
  const double start = now_seconds();
  struct progress progress = {.step = step};
  while (progress.received < chunks_per_step() || progress.sent < chunks_per_step()) {
    const double elapsed = now_seconds() - start;
    if (watchdog_seconds > 0 && elapsed > watchdog_seconds) {
      printf("rank %d: step %d timed out\n", rank, step);
      abort();
    }
    post_receives(&progress);
    if (has_trouble && is_odd_rank_of("dereg") && incoming.region) {
      CHECK(net->dereg(incoming.comm, incoming.region));
      incoming.region = NULL;
    }
    const bool holds_back =
        has_trouble && (is_odd_rank_of("hang") || (is_scenario("queued") && elapsed < COMPUTE_SECONDS));
    if (!holds_back) try_to_send(&progress);
    if (!take_completions(&progress)) sched_yield();
  }
}

static void ask_launcher_to_stop_all(void) { kill(getppid(), SIGALRM); }

static void start_trouble(void) {
  if (is_odd_rank_of("kill")) raise(SIGKILL);
  if (is_odd_rank_of("quit")) exit(1);
  if (is_odd_rank_of("stall")) pause();
  if (is_scenario("pause") || is_scenario("resume")) sleep(COMPUTE_SECONDS);
  if (is_scenario("pause")) {
    ask_launcher_to_stop_all();
    pause();
  }
}

int run_rank(int to_previous, int from_next) {
  const int steps = setting("RING_STEPS", 300);
  rank = setting("RANK", 0);
  chunk_bytes = setting("RING_BYTES", 16384);
  watchdog_seconds = setting("RING_WATCHDOG", 0);
  net = load_nccl_net(getenv("RING_NCCL"));
  join_ring(to_previous, from_next);

  const double start = now_seconds();
  for (int step = 0; step < steps; ++step) {
    const bool has_trouble = step == steps / 3;
    if (is_odd_rank_of("slow")) usleep(5000);
    if (has_trouble) start_trouble();
    if (step == steps / 2 && is_scenario("resume") && rank == 0) ask_launcher_to_stop_all();
    run_step(step, has_trouble);
  }
  if (rank == 0) printf("%d steps, %.1f us each\n", steps, (now_seconds() - start) * 1e6 / steps);
  leave_ring();
  return 0;
}
