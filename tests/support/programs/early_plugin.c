/* Calls verbs before main and after it. Linked into a host, it is set up before a preload and torn down after one. */
#include "loop.h"

static struct loop loop;

__attribute__((constructor)) static void before_main(void) {
  loop = loop_open();
  loop_writes(&loop, 1, 10);
}

__attribute__((destructor)) static void after_main(void) {
  loop_writes(&loop, 21, 10);
  refused_registration(&loop, 64);
  loop_close(&loop);
  puts("after main");
}

void during_main(void) { loop_writes(&loop, 11, 10); }
