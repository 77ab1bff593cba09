/* Hosts that die of signals, or that handle their own. */
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "loop.h"

static void fault_at(uintptr_t address) {
  volatile uintptr_t hidden = address;
  *(volatile char*)hidden = 1;
}

static void segfault(char** args) {
  short_session(10);
  fault_at(0x34);
}

static void raise_signal(char** args) {
  short_session(10);
  raise((int)number(args[0]));
  puts("survived");
}

static long descend(const volatile char* above, long depth) {
  volatile char frame[1024] = {*above};
  return depth < 0 ? 0 : descend(frame, depth + 1) + frame[0];
}

static void overflow_stack(char** args) {
  short_session(10);
  printf("%ld\n", descend("", 0));
}

static sigjmp_buf recovery;
static void recover(int number, siginfo_t* info, void* context) { siglongjmp(recovery, 1); }

static void install_recovery(void) {
  NEED(!sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO}, NULL));
}

/* As a JVM does, takes SIGSEGV for its null checks and goes on. Installs its handler `first`, or `later`. */
static void own_handler(char** args) {
  static int recovered;
  if (strcmp(args[0], "first") == 0) install_recovery();
  struct loop loop = loop_open();
  if (strcmp(args[0], "later") == 0) install_recovery();
  while (recovered < 100) {
    loop_writes(&loop, recovered, 1);
    if (!sigsetjmp(recovery, 1)) fault_at(8);
    recovered++;
  }
  printf("recovered %d times\n", recovered);
}

static struct sigaction earlier;

static void report_and_chain(int number, siginfo_t* info, void* context) {
  static const char line[] = "host crash report\n";
  if (write(STDOUT_FILENO, line, sizeof line - 1) < 0) return;
  if (earlier.sa_handler == SIG_DFL)
    sigaction(number, &earlier, NULL);
  else
    earlier.sa_sigaction(number, info, context);
}

/* As a crash reporter does, passes the signal on to whichever handler it replaced. */
static void chaining_handler(char** args) {
  short_session(10);
  NEED(!sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = report_and_chain, .sa_flags = SA_SIGINFO}, &earlier));
  fault_at(0x34);
}

static void ignored_signal(char** args) {
  signal(SIGABRT, SIG_IGN);
  short_session(10);
  raise(SIGABRT);
  puts("survived");
}

/* signal(2) puts back the handler that it found, but not its SA_SIGINFO. */
static void restored_handler(char** args) {
  short_session(10);
  signal(SIGTERM, signal(SIGTERM, SIG_IGN));
  raise(SIGTERM);
}

static void list_handlers(char** args) {
  sigset_t blocked;
  struct sigaction action;
  int handled = 0;
  sigemptyset(&blocked);
  short_session(100000);
  for (int i = 1; i < SIGRTMIN; i++)
    handled += !sigaction(i, NULL, &action) && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  sigprocmask(SIG_SETMASK, NULL, &blocked);
  printf("%s handled, %s blocked\n", handled ? "some" : "none", sigisemptyset(&blocked) ? "none" : "some");
}

static volatile sig_atomic_t ticks;
static void count_tick(int number) { ticks++; }

/* A profiler's timer, which interrupts the tracer's own system calls too. */
static void frequent_timer(char** args) {
  NEED(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_tick}, NULL));
  NEED(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL));
  short_session(200000);
  NEED(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
  printf("%s\n", ticks ? "interrupted" : "never interrupted");
}

static struct ibv_device* device;
static void call_a_verb(int number) { ticks += ibv_get_device_name(device) != NULL; }

/* Programs do tear their queues down in handlers, wherever the signal finds them. */
static void verbs_in_handler(char** args) {
  struct loop loop = loop_open();
  device = loop.context->device;
  NEED(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = call_a_verb}, NULL));
  NEED(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL));
  while (ticks < 30000) ibv_get_device_name(device);
  NEED(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
  loop_writes(&loop, 1, 10);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {
      SCENARIO(segfault),         SCENARIO(raise_signal),    SCENARIO(overflow_stack), SCENARIO(own_handler),
      SCENARIO(chaining_handler), SCENARIO(ignored_signal),  SCENARIO(list_handlers),  SCENARIO(frequent_timer),
      SCENARIO(restored_handler), SCENARIO(verbs_in_handler)};
  return RUN_SCENARIO(table, argc, argv);
}
