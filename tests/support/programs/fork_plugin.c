/* A library whose fork handlers call verbs. Its constructor runs before the preload's, so its handlers run between the
 * preload's: the last before the fork, and the first after it. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

static struct loop loop;

/* One write with this wr_id, and one failing registration of as many bytes. */
static void mark(uint64_t id) {
  loop_writes(&loop, id, 1);
  refused_registration(&loop, id);
}

static void before_fork(void) { mark(2); }
static void in_parent(void) { mark(3); }
static void in_child(void) { mark(101); }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

int fork_and_mark(void) {
  int status = -1;
  loop = loop_open();
  mark(1);
  if (fork() == 0) {
    mark(102);
    return 0;
  }
  NEED(wait(&status) > 0 && status == 0);
  mark(4);
  puts("done");
  return 0;
}
