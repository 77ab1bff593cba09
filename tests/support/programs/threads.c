/* Hosts with many threads, or with little room in them. */
#include <limits.h>
#include <pthread.h>

#include "loop.h"

static struct loop shared;
static pthread_barrier_t all_alive;

static void run_threads(void* (*body)(void*), long count, size_t stack_size) {
  pthread_t* threads = calloc(count, sizeof *threads);
  pthread_attr_t attr;
  NEED(!pthread_attr_init(&attr) && !pthread_attr_setstacksize(&attr, stack_size));
  NEED(!pthread_barrier_init(&all_alive, NULL, count));
  for (long i = 0; i < count; i++) NEED(!pthread_create(&threads[i], &attr, body, NULL));
  for (long i = 0; i < count; i++) NEED(!pthread_join(threads[i], NULL));
  free(threads);
  puts("done");
}

static void* use_own_qp(void* unused) {
  struct loop loop = shared;
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  loop_writes(&loop, 1, 50);
  pthread_barrier_wait(&all_alive);
  loop_writes(&loop, 51, 50);
  loop_remove_qp(&loop);
  return NULL;
}

/* All are alive at once, and each makes 100 writes. */
static void own_qps(char** args) {
  shared = loop_on(ibv_open_device(first_device()));
  run_threads(use_own_qp, number(args[0]), (size_t)256 * 1024);
}

static void* use_shared_qp(void* unused) {
  pthread_barrier_wait(&all_alive);
  for (int i = 0; i < 50000; i++) {
    NEED(!loop_post(&shared, IBV_WR_RDMA_WRITE, i));
    await_completion(shared.cq);
  }
  return NULL;
}

/* Four threads make 50,000 writes each, on one QP and one CQ. */
static void shared_qp(char** args) {
  shared = loop_open();
  run_threads(use_shared_qp, 4, (size_t)256 * 1024);
}

static void* make_first_calls(void* unused) {
  pthread_barrier_wait(&all_alive);
  struct loop loop = loop_open();
  refused_registration(&loop, 64);
  loop_writes(&loop, 1, 10000);
  loop_close(&loop);
  return NULL;
}

/* The tracer's set-up, a stack trace and the change of chunk all have to fit the least stack that glibc allows. */
static void smallest_stack(char** args) { run_threads(make_first_calls, 1, PTHREAD_STACK_MIN); }
static void racing_first_calls(char** args) { run_threads(make_first_calls, 8, (size_t)256 * 1024); }

static void write_at_thread_exit(void* loop) { loop_writes(loop, 2, 1); }

static void* leave_work_to_destructor(void* unused) {
  pthread_key_t key;
  loop_writes(&shared, 1, 1);
  /* Made after any key of the tracer's, so its destructor runs later. */
  NEED(!pthread_key_create(&key, write_at_thread_exit) && !pthread_setspecific(key, &shared));
  return NULL;
}

static void key_destructor(char** args) {
  shared = loop_open();
  run_threads(leave_work_to_destructor, 1, (size_t)256 * 1024);
}

static void* call_with_cancellation_pending(void* reached_end) {
  pthread_cancel(pthread_self());
  struct loop loop = loop_open();
  refused_registration(&loop, 64);
  loop_writes(&loop, 1, 10000);
  *(int*)reached_end = 1;
  pthread_testcancel();
  return NULL;
}

/* None of these verbs is a cancellation point on the stand-in, so the tracer's own system calls must not act as one. */
static void pending_cancellation(char** args) {
  pthread_t thread;
  void* result;
  int reached_end = 0;
  NEED(!pthread_create(&thread, NULL, call_with_cancellation_pending, &reached_end) && !pthread_join(thread, &result));
  printf("%s %s\n", result == PTHREAD_CANCELED ? "cancelled" : "returned", reached_end ? "at the end" : "early");
  short_session(1);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(own_qps),        SCENARIO(shared_qp),
                                          SCENARIO(smallest_stack), SCENARIO(racing_first_calls),
                                          SCENARIO(key_destructor), SCENARIO(pending_cancellation)};
  return RUN_SCENARIO(table, argc, argv);
}
