#include "host.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace cases {

void set_up_failed(const char* condition, const char* file, int line) {
  fprintf(stderr, "set-up failed at %s:%d: %s: %s\n", file, line, condition, strerror(errno));
  exit(99);
}

void tell(const std::string& name, uint64_t value) { printf("%s=%" PRIu64 "\n", name.c_str(), value); }
void tell_hex(const std::string& name, uint64_t value) { printf("%s=0x%" PRIx64 "\n", name.c_str(), value); }

void report(const char* call, int error) {
  if (error) printf("%s: %s\n", call, strerror(error));
}

void sleep_ms(int ms) { usleep(ms * 1000); }

void shell(const char* command) { NEED(system(command) == 0); }

void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  NEED(setrlimit(resource, &limit) == 0);
}

void become_nobody() { NEED(seteuid(65534) == 0); }

void kill_after_ms(int ms) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  const itimerspec once{{0, 0}, {ms / 1000, ms % 1000 * 1'000'000L}};
  timer_t timer;
  NEED(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &once, nullptr) == 0);
}

void hide_folder(const char* path) {
  NEED(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
  NEED(mount("tmpfs", path, "tmpfs", 0, "mode=755") == 0);
}

void replace_dev() {
  hide_folder("/dev");
  NEED(mkdir("/dev/infiniband", 0755) == 0);
}

void make_node(const char* path, mode_t mode, dev_t number) {
  NEED(mknod(path, S_IFCHR, number) == 0 && chmod(path, mode) == 0);
}

dev_t node_number(const char* path) {
  struct stat status {};
  NEED(stat(path, &status) == 0);
  return status.st_rdev;
}

}  // namespace cases
