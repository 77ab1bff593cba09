#include "host.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// Under Yama's ptrace_scope 1, process_vm_readv otherwise reaches only descendants. Without Yama this fails harmlessly.
void allow_dma(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

bool dma_read(pid_t pid, uint64_t address, void* data, size_t size) {
  const struct iovec here = {data, size};
  const struct iovec there = {(void*)address, size};
  return process_vm_readv(pid, &here, 1, &there, 1, 0) == (ssize_t)size;
}

bool dma_write(pid_t pid, uint64_t address, const void* data, size_t size) {
  const struct iovec here = {(void*)data, size};
  const struct iovec there = {(void*)address, size};
  return process_vm_writev(pid, &here, 1, &there, 1, 0) == (ssize_t)size;
}

int check_pinnable(uint64_t address, uint64_t length, uint32_t access) {
  if (length == 0 || address + length < address) return EINVAL;
  const int advice = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  const uint64_t offset_in_page = address % getpagesize();
  // The bare system call, because UCX hooks madvise.
  if (syscall(SYS_madvise, address - offset_in_page, length + offset_in_page, advice) == 0) return 0;
  // A GPU's memory is a mapping with no access, which a peer-memory module claims.
  return errno == EINVAL && is_switched_on("FAKE_MLX5_PEER_MEMORY") ? 0 : EFAULT;
}

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

bool is_switched_on(const char* variable) {
  const char* value = getenv(variable);
  return value && value[0] == '1';
}
