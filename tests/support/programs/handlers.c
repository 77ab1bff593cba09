/* Hosts that look at their signals' actions and masks, or that have handlers of their own. */
#include <dlfcn.h>
#include <execinfo.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
/* NOLINTBEGIN(bugprone-signal-handler): these handlers do what real ones do. */

static void say(const char* line) { NEED(write(STDOUT_FILENO, line, strlen(line)) > 0); }

__attribute__((noinline)) static void fault_at(uintptr_t address) {
  volatile uintptr_t hidden = address;
  *(volatile char*)hidden = 1;
}

static sigset_t set_of(int signal) {
  sigset_t set;
  sigemptyset(&set);
  if (signal) sigaddset(&set, signal);
  return set;
}

static unsigned long bits_of(const sigset_t* set) { return *(const unsigned long*)set; }

static unsigned long own_mask(void) {
  sigset_t mask = set_of(0);
  NEED(!pthread_sigmask(SIG_BLOCK, NULL, &mask));
  return bits_of(&mask);
}

/* Every way of setting an action or a mask, in an order that a seed decides. */

static const int kSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1};
static char alternate_stack[1 << 16];

static void print_delivery(int signal) {
  const char* frame = __builtin_frame_address(0);
  printf("got %d, on alternate stack %d\n", signal, frame >= alternate_stack && frame < alternate_stack + (1 << 16));
}

static void print_details(int signal, siginfo_t* info, void* context) {
  print_delivery(signal);
  printf("code %d, mask %lx\n", info->si_code, own_mask() & ~(1UL << (SIGSEGV - 1) | 1UL << (SIGBUS - 1)));
}

static const char* name_of(void* handler) {
  if (handler == (void*)print_delivery) return "plain";
  if (handler == (void*)print_details) return "detailed";
  return handler == SIG_DFL ? "default" : handler == SIG_IGN ? "ignore" : handler == SIG_HOLD ? "hold" : "unknown";
}

static void* print_mask(void* unused) {
  printf("mask %lx\n", own_mask());
  return NULL;
}

static void random_step(int signal) {
  const sighandler_t handlers[] = {SIG_DFL, SIG_IGN, print_delivery, print_delivery};
  const sighandler_t handler = handlers[random() % 4];
  struct sigaction action = {.sa_handler = handler, .sa_mask = set_of(kSignals[random() % 10])};
  action.sa_flags = (int)random() & (SA_ONSTACK | SA_RESTART | SA_NODEFER | SA_RESETHAND | SA_SIGINFO);
  if (handler == print_delivery && (action.sa_flags & SA_SIGINFO)) action.sa_sigaction = print_details;
  const sigset_t one = set_of(signal);
  pthread_t thread;
  switch (random() % 10) {
    case 0: printf("was %s\n", name_of(sysv_signal(signal, handler))); break;
    case 1: printf("was %s\n", name_of(ssignal(signal, handler))); break;
    case 2: printf("was %s\n", name_of(sigset(signal, random() % 4 ? handler : SIG_HOLD))); break;
    case 3: NEED(!siginterrupt(signal, random() % 2)); break;
    case 4: NEED(!sigprocmask((int)(random() % 3), &one, NULL)); break;
    case 5: NEED(!pthread_create(&thread, NULL, print_mask, NULL) && !pthread_join(thread, NULL)); break;
    case 6: NEED(!sigaction(signal, &action, NULL)); break;
    default:
      NEED(!sigaction(signal, NULL, &action));
      if (action.sa_handler != SIG_DFL && !(own_mask() >> (signal - 1) & 1)) raise(signal);
  }
  NEED(!sigaction(signal, NULL, &action));
  printf("%d: %s, flags %x, blocks %lx\n", signal, name_of(action.sa_handler), action.sa_flags,
         bits_of(&action.sa_mask));
  print_mask(NULL);
}

static void random_steps(char** args) {
  srandom(number(args[0]));
  NEED(!sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack}, NULL));
  for (int step = 0; step < 200; step++) {
    if (step % 50 == 10) short_session(1);
    random_step(kSignals[random() % 10]);
  }
}

/* Dying of a signal. */

static struct sigaction earlier;

static void clean_up_and_pass_on(int number, siginfo_t* info, void* context) {
  say("cleaned up\n");
  if (earlier.sa_handler != SIG_DFL) return earlier.sa_sigaction(number, info, context);
  signal(number, SIG_DFL);
  raise(number);
}

static void chain_or_die(char** args) {
  short_session(1);
  const struct sigaction action = {.sa_sigaction = clean_up_and_pass_on, .sa_flags = SA_SIGINFO};
  NEED(!sigaction(SIGTERM, &action, &earlier));
  kill(getpid(), SIGTERM);
}

static void unblocked_in_ppoll(char** args) {
  const sigset_t term = set_of(SIGTERM), none = set_of(0);
  short_session(1);
  sigprocmask(SIG_BLOCK, &term, NULL);
  kill(getpid(), SIGTERM);
  ppoll(NULL, 0, &(struct timespec){1, 0}, &none);
}

/* Takes `first` or `later`, for when the stack is set. */
static void small_alternate_stack(char** args) {
  if (strcmp(args[0], "later") == 0) short_session(1);
  /* A machine with large registers refuses so small a stack. */
  sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = 2048}, NULL);
  short_session(1);
  kill(getpid(), SIGTERM);
}

/* The child resets its actions as Python's subprocess does, and dies. Neither is the parent's doing. */
static void vfork_then_crash(char** args) {
  short_session(1);
  signal(SIGINT, print_delivery);
  /* NOLINTNEXTLINE(bugprone-*,clang-analyzer-*) */
  if (vfork() == 0) {
    signal(SIGINT, SIG_DFL);
    kill(getpid(), SIGTERM);
    _exit(0);
  }
  wait(NULL);
  raise(SIGINT);
  fflush(stdout);
  fault_at(0x34);
}

/* Actions that the tracer does not see being set, and actions that other programs inherit. */

/* Takes a library that chains a handler of SIGTERM to the one before. */
static void chained_unseen(char** args) {
  short_session(1);
  signal(SIGTERM, print_delivery);
  NEED(dlopen(args[0], RTLD_NOW | RTLD_DEEPBIND));
  raise(SIGTERM);
  NEED(!sigaction(SIGTERM, NULL, &earlier));
  raise(SIGTERM);
}

static void* ask_for_action(void* pipe_ends) {
  char byte;
  NEED(read(((int*)pipe_ends)[0], &byte, 1) == 1 && !sigaction(SIGINT, NULL, &earlier));
  NEED(write(((int*)pipe_ends)[3], "\n", 1) == 1);
  return NULL;
}

/* system() ignores SIGINT while its command runs, and then restores what it found. */
static void asked_during_system(char** args) {
  int ends[4];
  char* command;
  pthread_t thread;
  short_session(1);
  NEED(!pipe(ends) && !pipe(ends + 2) && asprintf(&command, "echo >&%d; read line <&%d", ends[1], ends[2]) > 0);
  signal(SIGINT, print_delivery);
  NEED(!pthread_create(&thread, NULL, ask_for_action, ends) && !system(command) && !pthread_join(thread, NULL));
  raise(SIGINT);
}

static void asked_by_version(char** args) {
  short_session(1);
  __typeof__(&sigaction) function = dlvsym(RTLD_DEFAULT, "sigaction", "GLIBC_2.2.5");
  if (!function) function = dlvsym(RTLD_DEFAULT, "sigaction", "GLIBC_2.17");
  NEED(!function(SIGTERM, NULL, &earlier));
  puts(name_of(earlier.sa_handler));
}

static void ignored_across_exec(char** args) {
  short_session(1);
  signal(SIGBUS, SIG_IGN);
  signal(SIGSEGV, SIG_IGN);
  execlp("sh", "sh", "-c", "kill -BUS $$; kill -SEGV $$; echo alive", NULL);
}

static void wild_alternate_stack(char** args) {
  short_session(1);
  puts(syscall(SYS_sigaltstack, 1L << 20, NULL) != 0 && errno == EFAULT ? "refused" : "taken");
}

/* Crash handlers. */

static const char* last_step;

static void report_crash(int number) {
  void* frames[16];
  const int count = backtrace(frames, 16);
  char** names = backtrace_symbols(frames, count);
  for (int i = 0; i < count; i++) NEED(!strstr(names[i], "rdmatrace"));
  say("crash report\n");
  if (strcmp(last_step, "exit") == 0) exit(3);
  if (strcmp(last_step, "_exit") == 0) _exit(0);
  if (strcmp(last_step, "abort") == 0) abort();
  if (strcmp(last_step, "kill") == 0) raise(SIGKILL);
  if (strcmp(last_step, "raise") == 0) raise(number);
}

/* Takes how the handler ends: by `return`, `raise`, `abort`, `exit`, `_exit` or `kill`. */
static void crash_handler(char** args) {
  last_step = args[0];
  NEED(!sigaction(SIGSEGV, &(struct sigaction){.sa_handler = report_crash, .sa_flags = SA_RESETHAND}, NULL));
  short_session(1);
  fault_at(0x34);
}

static void note_signal(int number) { say("noted\n"); }

static void abort_handler_returns(char** args) {
  short_session(1);
  signal(SIGABRT, note_signal);
  abort();
}

static void exit_after_sigterm(char** args) {
  short_session(1);
  signal(SIGTERM, note_signal);
  raise(SIGTERM);
  exit(1);
}

static sigjmp_buf recovery;

static void recover(int number) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  sigprocmask(SIG_SETMASK, &before, NULL);
  siglongjmp(recovery, 1);
}

/* Its faults are routine, and have nothing to do with how it ends. */
static void recover_then_exit(char** args) {
  short_session(1);
  signal(SIGSEGV, recover);
  static int recovered;
  while (recovered++ < 3) {
    if (!sigsetjmp(recovery, 1)) fault_at(8);
  }
  exit(1);
}

/* Faults of the tracer's own. */

static void die_of_it(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

static void block_everything(void) {
  sigset_t all;
  sigfillset(&all);
  NEED(!pthread_sigmask(SIG_BLOCK, &all, NULL));
}

/* The host `handles`, `blocks` or `ignores` the signals of faults. */
static void take_over_faults(const char* how) {
  if (strcmp(how, "blocks") == 0) return block_everything();
  signal(SIGBUS, strcmp(how, "ignores") == 0 ? SIG_IGN : die_of_it);
  signal(SIGSEGV, strcmp(how, "ignores") == 0 ? SIG_IGN : die_of_it);
}

/* Takes what take_over_faults does, and `first` or `later`. */
static void tracers_faults(char** args) {
  if (strcmp(args[1], "first") == 0) take_over_faults(args[0]);
  struct loop loop = loop_open();
  if (strcmp(args[1], "later") == 0) take_over_faults(args[0]);
  struct loop full = loop;
  full.cq = NULL;
  loop_add_qp(&full, RNR_RETRY_FOR_EVER);
  while (!loop_post(&full, IBV_WR_RDMA_WRITE, 1)) continue;
  struct ibv_send_wr refused = {.next = (void*)8, .opcode = IBV_WR_SEND};
  struct ibv_send_wr* bad_wr;
  NEED(ibv_post_send(full.qp, &refused, &bad_wr));
  NEED(!system("truncate --no-create --size 0 \"${RDMATRACE_DIR:-.}\"/*.rdmatrace"));
  loop_writes(&loop, 1, 1000);
  puts("done");
}

static void fault_while_blocked(char** args) {
  signal(SIGSEGV, note_signal);
  short_session(1);
  block_everything();
  fault_at(0x34);
}

static void sent_while_blocked(char** args) {
  const sigset_t bus = set_of(SIGBUS);
  block_everything();
  short_session(1);
  kill(getpid(), SIGBUS);
  printf("took %d\n", sigtimedwait(&bus, NULL, &(struct timespec){0}));
}

static volatile sig_atomic_t terms;
static void count_term(int number) { terms++; }

/* Prints how many came within half a second of the first. With `apart`, it leaves its process group. */
static void count_terms(char** args) {
  short_session(1);
  if (args[0]) NEED(!setpgid(0, 0));
  signal(SIGTERM, count_term);
  for (;;) {
    say("ready\n");
    while (!terms) usleep(1000);
    for (int i = 0; i < 25; i++) usleep(20000);
    printf("%d ", terms);
    fflush(stdout);
    terms = 0;
  }
}

static void print_value(int number, siginfo_t* info, void* context) {
  dprintf(STDOUT_FILENO, "%d\n", info->si_value.sival_int);
}

/* Prints the value of each SIGRTMIN that comes within two seconds. */
static void queued_values(char** args) {
  NEED(!sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = print_value, .sa_flags = SA_SIGINFO}, NULL));
  say("ready\n");
  for (struct timespec left = {2, 0}; nanosleep(&left, &left);) continue;
}

/* NOLINTEND(bugprone-signal-handler) */

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(random_steps),
                                          SCENARIO(chain_or_die),
                                          SCENARIO(unblocked_in_ppoll),
                                          SCENARIO(small_alternate_stack),
                                          SCENARIO(vfork_then_crash),
                                          SCENARIO(chained_unseen),
                                          SCENARIO(asked_during_system),
                                          SCENARIO(asked_by_version),
                                          SCENARIO(ignored_across_exec),
                                          SCENARIO(wild_alternate_stack),
                                          SCENARIO(queued_values),
                                          SCENARIO(crash_handler),
                                          SCENARIO(abort_handler_returns),
                                          SCENARIO(exit_after_sigterm),
                                          SCENARIO(recover_then_exit),
                                          SCENARIO(tracers_faults),
                                          SCENARIO(fault_while_blocked),
                                          SCENARIO(sent_while_blocked),
                                          SCENARIO(count_terms)};
  return RUN_SCENARIO(table, argc, argv);
}
