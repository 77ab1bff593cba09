/* Hosts whose trace is damaged or stalled under them. They find the trace among their own mappings. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loop.h"

enum { STALL_SECONDS = 3, PAGE = 4096, CHUNK_MAGIC = 0x4b4e4843, CONTROL_CHUNK = 1 };

static struct {
  char path[4096];
  char* start;
  char* end;
} trace;

/* The mapping that begins with the header. There is none if the host is not traced. */
static void find_trace(void) {
  char line[4096];
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) {
    if (!strstr(line, ".rdmatrace") || !strstr(line, " 00000000 ")) continue;
    NEED(sscanf(line, "%p-%p %*s %*s %*s %*s %4095[^\n]", (void**)&trace.start, (void**)&trace.end, trace.path) == 3);
  }
  fclose(maps);
}

static void* write_much(void* loop) {
  struct loop own = *(struct loop*)loop;
  own.cq = NULL;
  loop_add_qp(&own, RNR_RETRY_FOR_EVER);
  loop_writes(&own, 1, 50000);
  return NULL;
}

/* Takes the size to cut the trace to, and what comes next: `traffic` in four threads, a failing `call`, or `sigterm`.
 */
static void truncated(char** args) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 10);
  find_trace();
  pthread_t threads[4];
  const int count = strcmp(args[1], "traffic") == 0 ? 4 : 0;
  for (int i = 0; i < count; i++) NEED(!pthread_create(&threads[i], NULL, write_much, &loop));
  if (trace.start) NEED(!truncate(trace.path, number(args[0])));
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  if (strcmp(args[1], "sigterm") == 0) raise(SIGTERM);
  refused_registration(&loop, 64);
  loop_writes(&loop, 1, 10000);
  puts("done");
}

/* A SIGBUS in the host's own mapping must still kill it. */
static void own_bus_error(char** args) {
  short_session(10);
  volatile char* beyond_the_end = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0);
  *beyond_the_end = 1;
}

static atomic_bool stall_next_growth;
static atomic_bool is_stalled;
static off_t size_before_next_growth = -1;

static void stall(void) {
  is_stalled = 1;
  sleep(STALL_SECONDS);
  is_stalled = 0;
}

/* Takes the place of libc's for the preload too. */
int fallocate(int fd, int mode, off_t offset, off_t length) {
  if (atomic_exchange(&stall_next_growth, 0)) stall();
  if (size_before_next_growth >= 0) NEED(!ftruncate(fd, size_before_next_growth));
  size_before_next_growth = -1;
  return (int)syscall(SYS_fallocate, fd, mode, offset, length);
}

/* The growth gives the file its size back, so no store to it ever faults. */
static void truncated_as_it_grows(char** args) {
  struct loop loop = loop_open();
  size_before_next_growth = number(args[0]);
  loop_writes(&loop, 1, 50000);
  puts("done");
}

/* Makes calls until the stall is over, then a registration of 222 bytes that fails and a request that does. */
static void work_through_stall(struct loop* loop, pthread_t stalled) {
  while (!is_stalled) usleep(1000);
  refused_registration(loop, 111);
  while (is_stalled) {
    loop_writes(loop, 1, 100);
    usleep(1000);
  }
  pthread_join(stalled, NULL);
  refused_registration(loop, 222);
  loop_writes(loop, 1, 50000);
  NEED(!loop_post_overrun(loop, 4242));
  printf("status %d\n", await_completion(loop->cq).status);
}

static void slow_growth(char** args) {
  struct loop loop = loop_open();
  pthread_t thread;
  stall_next_growth = 1;
  NEED(!pthread_create(&thread, NULL, write_much, &loop));
  work_through_stall(&loop, thread);
}

static void* list_devices(void* unused) { return ibv_get_device_list(NULL); }

/* The device is opened while another thread is still making the trace. */
static void slow_start(char** args) {
  pthread_t thread;
  stall_next_growth = 1;
  NEED(!pthread_create(&thread, NULL, list_devices, NULL));
  while (!is_stalled) usleep(1000);
  struct ibv_context* context = ibv_open_device(first_device());
  pthread_join(thread, NULL);
  struct loop loop = loop_on(context);
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  loop_writes(&loop, 1, 100);
  NEED(!loop_post_overrun(&loop, 4242));
  printf("status %d\n", await_completion(loop.cq).status);
}

static void stall_and_unprotect(int number) {
  stall();
  /* NOLINTNEXTLINE(bugprone-signal-handler): on Linux it is a plain system call. */
  mprotect(trace.start, trace.end - trace.start, PROT_READ | PROT_WRITE);
}

static void* query_device(void* context) {
  struct ibv_device_attr attr;
  NEED(!ibv_query_device(context, &attr));
  return NULL;
}

/* As on a frozen file system, a store to the chunk of control calls takes seconds. It is made under the lock. */
static void slow_store(char** args) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 10);
  find_trace();
  signal(SIGSEGV, stall_and_unprotect);
  for (char* page = trace.start; page < trace.end; page += PAGE) {
    const uint32_t* chunk = (const uint32_t*)page;
    if (chunk[0] == CHUNK_MAGIC && chunk[1] == CONTROL_CHUNK) NEED(!mprotect(page, PAGE, PROT_READ));
  }
  pthread_t thread;
  NEED(!pthread_create(&thread, NULL, query_device, loop.context));
  work_through_stall(&loop, thread);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(truncated),     SCENARIO(truncated_as_it_grows),
                                          SCENARIO(own_bus_error), SCENARIO(slow_growth),
                                          SCENARIO(slow_store),    SCENARIO(slow_start)};
  return RUN_SCENARIO(table, argc, argv);
}
