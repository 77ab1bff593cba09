/* A host that is built with -fsanitize=address. With an argument, it writes past the end of a block. */
#include "loop.h"

#ifdef OWN_OPTIONS
/* NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's name. */
const char* __asan_default_options(void) { return "exitcode=42"; }
#endif

int main(int argc, char** argv) {
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 3);
  refused_registration(&loop, 64);
  if (argc > 1) loop.buffer[LOOP_BUFFER] = 1;
  loop_close(&loop);
  puts("done");
  return 0;
}
