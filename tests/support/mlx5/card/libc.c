// The libc functions that the card takes over, so that programs find its device node and its sysfs tree.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "commands.h"
#include "data_path.h"
#include "events.h"

#define EXPORTED __attribute__((visibility("default")))

static const char DEVICE_NODE[] = "/dev/infiniband/uverbs0";
static const char SYSFS_PREFIX[] = "/sys/class/infiniband";

static const char* card_folder(void) { return getenv("FAKE_MLX5_DIR"); }
static bool is_device_node(const char* path) { return card_folder() && strcmp(path, DEVICE_NODE) == 0; }

// The node becomes /dev/zero, a character device that can be mapped. fstat and mmap then need no hook, which keeps the
// card clear of UCX's memory hooks.
static const char* redirect(const char* path, char buffer[PATH_MAX]) {
  if (is_device_node(path)) return "/dev/zero";
  if (!card_folder() || strncmp(path, SYSFS_PREFIX, strlen(SYSFS_PREFIX)) != 0) return path;
  snprintf(buffer, PATH_MAX, "%s%s", card_folder(), path);
  return buffer;
}

// Once in each process, a forked one too.
static bool power_on(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  const int saved_errno = errno;
  pthread_mutex_lock(&lock);
  if (own_pid != getpid() && attach_card(card_folder())) start_data_path();
  const bool is_on = own_pid == getpid();
  pthread_mutex_unlock(&lock);
  if (is_on) errno = saved_errno;
  return is_on;
}

EXPORTED int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
  va_end(rest);
  if (is_device_node(path) && !power_on()) return -1;
  char buffer[PATH_MAX];
  const int fd = syscall(SYS_openat, AT_FDCWD, redirect(path, buffer), flags, mode);
  if (is_device_node(path) && descriptor_of(fd)) descriptor_of(fd)->is_device = true;
  return fd;
}

EXPORTED int stat(const char* path, struct stat* status) {
  char buffer[PATH_MAX];
  return fstatat(AT_FDCWD, redirect(path, buffer), status, 0);
}

// What stat is in programs that were built for glibc before 2.33, such as conda-forge's.
EXPORTED int __xstat(int version, const char* path, struct stat* status) { return stat(path, status); }

EXPORTED int access(const char* path, int mode) {
  char buffer[PATH_MAX];
  return faccessat(AT_FDCWD, redirect(path, buffer), mode, 0);
}

// NCCL finds the card's PCI function this way.
EXPORTED char* realpath(const char* path, char* resolved) {
  // On x86-64, plain dlsym may give the older version, which refuses a NULL `resolved`.
  char* (*next)(const char*, char*) = dlvsym(RTLD_NEXT, "realpath", "GLIBC_2.3");
  if (!next) next = dlsym(RTLD_NEXT, "realpath");
  char buffer[PATH_MAX];
  return next(redirect(path, buffer), resolved);
}

// libibverbs reads sysfs only when netlink fails, not when netlink lists no device.
EXPORTED int socket(int family, int type, int protocol) {
  if (family != AF_NETLINK || protocol != NETLINK_RDMA) return syscall(SYS_socket, family, type, protocol);
  errno = EPROTONOSUPPORT;
  return -1;
}

EXPORTED int ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const struct descriptor* descriptor = descriptor_of(fd);
  if (request != RDMA_VERBS_IOCTL || !descriptor || !descriptor->is_device)
    return syscall(SYS_ioctl, fd, request, argument);
  const int saved_errno = errno;
  lock_card();
  const int error = run_ioctl(fd, argument);
  unlock_card();
  errno = error ? error : saved_errno;
  return error ? -1 : 0;
}

// A forked child that closes an inherited descriptor leaves its parent's objects alone.
EXPORTED int close(int fd) {
  struct descriptor* descriptor = descriptor_of(fd);
  if (descriptor && (descriptor->is_device || descriptor->writer_fd) && own_pid == getpid()) {
    lock_card();
    destroy_objects_of(fd);
    if (descriptor->writer_fd) syscall(SYS_close, descriptor->writer_fd);
    *descriptor = (struct descriptor){0};
    unlock_card();
  }
  return syscall(SYS_close, fd);
}
