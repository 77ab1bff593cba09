/* A preload that keeps filling the unused part of the stack with the letter Z, as a message that was composed there
 * would. MALLOC_PERTURB_=165 does the same for the heap. */
#include <dlfcn.h>
#include <stdint.h>

__attribute__((noinline)) static void fill_stack(void) {
  volatile uint64_t draft[2048];
  for (unsigned i = 0; i < sizeof draft / sizeof *draft; i++) draft[i] = 0x5a5a5a5a5a5a5a5a;
}

__attribute__((constructor)) static void at_start(void) { fill_stack(); }

typedef uintptr_t Word;
typedef Word Function(Word, Word, Word, Word, Word, Word);

/* Functions that the clients call often, and from near the top of their stacks. */
#define FILL_AROUND(name)                                     \
  Word name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    static Function* real;                                    \
    if (!real) real = (Function*)dlsym(RTLD_NEXT, #name);     \
    fill_stack();                                             \
    const Word result = real(a, b, c, d, e, f);               \
    fill_stack();                                             \
    return result;                                            \
  }

FILL_AROUND(MPI_Allreduce)
FILL_AROUND(gettimeofday)
FILL_AROUND(read)
FILL_AROUND(sched_yield)
FILL_AROUND(write)
