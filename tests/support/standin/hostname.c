/* A preload that renames the machine after STANDIN_HOST, so that processes on one machine pass for a job on many. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int gethostname(char* name, size_t length) {
  const char* host = getenv("STANDIN_HOST");
  snprintf(name, length, "node%s", host ? host : "0");
  return 0;
}

int uname(struct utsname* names) {
  return syscall(SYS_uname, names) ? -1 : gethostname(names->nodename, sizeof names->nodename);
}
