/* Hosts that embed a runtime which sets handlers only where it finds the default action. Each loads it after its first
 * RDMA call, from the library that its first argument names. */
#include <dlfcn.h>
#include <pty.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

static void* runtime;

static void load(const char* path) {
  short_session(1);
  NEED(runtime = dlopen(path, RTLD_NOW | RTLD_GLOBAL));
}

#define FUNCTION(type, name) ((__typeof__(type)*)dlsym(runtime, name))

static void python(char** args) {
  load(args[0]);
  FUNCTION(void(void), "Py_Initialize")();
  FUNCTION(int(const char*), "PyRun_SimpleString")
  ("import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept KeyboardInterrupt: print('checkpoint')");
  FUNCTION(void(void), "Py_Finalize")();
}

/* At SIGINT, ncurses gives the terminal its echo back. */
static void ncurses(char** args) {
  int outside;
  int terminal;
  NEED(!openpty(&outside, &terminal, NULL, NULL, NULL));
  if (fork() == 0) {
    NEED(dup2(terminal, STDIN_FILENO) >= 0 && dup2(terminal, STDOUT_FILENO) >= 0 && !setenv("TERM", "vt100", 1));
    load(args[0]);
    FUNCTION(void*(void), "initscr")();
    FUNCTION(int(void), "raw")();
    raise(SIGINT);
    _exit(0);
  }
  int status;
  struct termios modes;
  NEED(wait(&status) > 0 && !tcgetattr(terminal, &modes));
  printf("status %#x, echo %s\n", status, modes.c_lflag & ECHO ? "on" : "off");
}

/* The JVM writes a report of a crash in native code, and aborts. */
static void jvm(char** args) {
  enum { JNI_1_8 = 0x10008 };
  struct {
    const char* text;
    void* extra;
  } options[] = {{"-XX:ErrorFile=crash.log", NULL}, {"-Xmx32m", NULL}, {"-XX:-UsePerfData", NULL}};
  struct {
    int version;
    int count;
    void* options;
    unsigned char ignores_unknown;
  } settings = {JNI_1_8, 3, options, 0};
  void* machine;
  void* environment;
  load(args[0]);
  NEED(!FUNCTION(int(void**, void**, void*), "JNI_CreateJavaVM")(&machine, &environment, &settings));
  short_session(1);
  volatile uintptr_t address = 0x34;
  *(volatile char*)address = 1;
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(python), SCENARIO(ncurses), SCENARIO(jvm)};
  return RUN_SCENARIO(table, argc, argv);
}
