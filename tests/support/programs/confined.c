/* Hosts that give up rights, or that live within a limit. */
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

enum { NOBODY = 65534, MANY_WRITES = 100000 };

/* `calls` are the names that are listed, with commas between them. Names that this machine lacks are passed over. */
static void install_filter(uint32_t unlisted, uint32_t listed, char* calls) {
  scmp_filter_ctx filter = seccomp_init(unlisted);
  for (const char* name; (name = strsep(&calls, ","));) {
    const int call = seccomp_syscall_resolve_name(name);
    if (call >= 0) NEED(!seccomp_rule_add(filter, listed, call, 0));
  }
  NEED(!seccomp_load(filter));
}

/* only CALLS PROGRAM [ARGUMENT...]: as systemd starts a service. */
static void only(char** args) {
  install_filter(SCMP_ACT_KILL_PROCESS, SCMP_ACT_ALLOW, args[0]);
  NEED(!execvp(args[1], args + 1));
}

/* launch kill|refuse PROGRAM [ARGUMENT...]: a sandbox whose filter objects to shared mappings, such as a trace. */
static void launch(char** args) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  const uint32_t action = strcmp(args[0], "kill") == 0 ? SCMP_ACT_KILL_PROCESS : SCMP_ACT_ERRNO(EPERM);
  NEED(!seccomp_rule_add(filter, action, SCMP_SYS(mmap), 1, SCMP_A3(SCMP_CMP_MASKED_EQ, MAP_SHARED, MAP_SHARED)));
  NEED(!seccomp_load(filter) && !execvp(args[1], args + 1));
}

static void fail_and_exit(struct loop* loop) {
  loop_writes(loop, 1, MANY_WRITES);
  NEED(!loop_post_overrun(loop, 4242));
  printf("status %d\n", await_completion(loop->cq).status);
  exit(1);
}

/* without CALLS first|later [crash|term|fork|vfork] */
static void without(char** args) {
  if (strcmp(args[1], "later") == 0) short_session(1);
  install_filter(SCMP_ACT_ALLOW, SCMP_ACT_KILL_PROCESS, args[0]);
  struct loop loop = loop_open();
  refused_registration(&loop, 64);
  const char* then = args[2] ? args[2] : "";
  volatile uintptr_t address = 0x34;
  if (strcmp(then, "crash") == 0) *(volatile char*)address = 1;
  if (strcmp(then, "term") == 0) raise(SIGTERM);
  if (strcmp(then, "fork") == 0) {
    int status;
    if (fork() == 0) {
      short_session(1);
      _exit(0);
    }
    NEED(wait(&status) > 0 && status == 0);
  }
  if (strcmp(then, "vfork") == 0) {
    if (vfork() == 0) execlp("true", "true", NULL); /* NOLINT(bugprone-*,clang-analyzer-*) */
    wait(NULL);
    raise(SIGKILL);
  }
  fail_and_exit(&loop);
}

/* Strict mode also takes the processor's counter away. */
static void strict(char** args) {
  struct loop loop = loop_open();
  NEED(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
  NEED(!loop_post_recv(&loop, 1) && write(STDOUT_FILENO, "done\n", 5) == 5);
  syscall(SYS_exit, 0);
}

/* Takes `user` or `root`, and `first` or `later`. */
static void change(char** args) {
  if (strcmp(args[1], "later") == 0) short_session(1);
  NEED(strcmp(args[0], "root") == 0 ? !chroot("/proc/self/fdinfo") : !setgid(NOBODY) && !setuid(NOBODY));
  struct loop loop = loop_open();
  fail_and_exit(&loop);
}

static void touch_mebibytes(long count) {
  char* memory = mmap(NULL, count << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  NEED(memory != MAP_FAILED);
  memset(memory, 1, count << 20);
}

/* Takes the MiB that it uses before its traffic, the number of its writes, and the MiB that it needs afterwards. */
static void uses_memory(char** args) {
  touch_mebibytes(number(args[0]));
  short_session(number(args[1]));
  touch_mebibytes(number(args[2]));
  puts("done");
}

static void address_space(char** args) {
  const rlim_t limit = (status_kib("VmSize:") << 10) + (48 << 20);
  NEED(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
  uses_memory((char*[]){"1", "500000", "32"});
}

/* Takes the KiB that a forked child has left. It needs half of them after its traffic. */
static void little_address_space(char** args) {
  int status;
  if (fork() != 0) exit(wait(&status) > 0 && status == 0 ? 0 : 1);
  const rlim_t limit = (status_kib("VmSize:") + number(args[0])) << 10;
  NEED(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
  short_session(100000);
  NEED(mmap(NULL, number(args[0]) << 9, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  puts("done");
}

static int write_in_child(void* loop) {
  loop_writes(loop, 1, 3000);
  _exit(0);
}

/* Makes a child in a way that runs no fork handlers: by `_Fork`, `clone` or `syscall`. */
static void bare_child(char** args) {
  static char stack[1 << 20];
  struct loop loop = loop_open();
  loop_writes(&loop, 1, 10);
  const long child = strcmp(args[0], "_Fork") == 0   ? _Fork()
                     : strcmp(args[0], "clone") == 0 ? clone(write_in_child, stack + sizeof stack, SIGCHLD, &loop)
                                                     : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) write_in_child(&loop);
  int status;
  NEED(wait(&status) > 0 && status == 0);
  loop_writes(&loop, 11, 990);
  puts("done");
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(only),       SCENARIO(without),     SCENARIO(strict),
                                          SCENARIO(change),     SCENARIO(uses_memory), SCENARIO(address_space),
                                          SCENARIO(bare_child), SCENARIO(launch),      SCENARIO(little_address_space)};
  return RUN_SCENARIO(table, argc, argv);
}
