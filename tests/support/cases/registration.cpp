// Registering memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <cstdio>

#include "case.hpp"
#include "end.hpp"

namespace cases {
namespace {

constexpr size_t page_size = 4096;
constexpr size_t mebibyte = 1 << 20;

char* map(size_t length, int protection = PROT_READ | PROT_WRITE, const char* path = nullptr) {
  const int descriptor = path ? open(path, O_RDONLY) : -1;
  void* start = mmap(nullptr, length, protection, path ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, descriptor, 0);
  NEED(start != MAP_FAILED);
  tell_hex("address", reinterpret_cast<uintptr_t>(start));
  return static_cast<char*>(start);
}

ibv_mr* try_register(ibv_pd* pd, void* start, size_t length, int access = IBV_ACCESS_LOCAL_WRITE) {
  ibv_mr* mr = ibv_reg_mr(pd, start, length, access);
  if (!mr) perror("ibv_reg_mr");
  return mr;
}

ibv_pd* bare_pd() {
  ibv_pd* pd = ibv_alloc_pd(open_device());
  NEED(pd);
  return pd;
}

ibv_pd* pd_with_little_lockable_memory() {
  ibv_pd* pd = bare_pd();
  set_limit(RLIMIT_MEMLOCK, 65536);
  become_nobody();
  return pd;
}

CASE(memlock) { try_register(pd_with_little_lockable_memory(), map(mebibyte), mebibyte); }

// No single registration is above the limit.
CASE(memlock_adds_up) {
  ibv_pd* pd = pd_with_little_lockable_memory();
  char* start = map(6 * page_size);
  while (try_register(pd, start, 6 * page_size)) continue;
}

CASE(ok_registers_less) {
  ibv_pd* pd = pd_with_little_lockable_memory();
  char* start = map(mebibyte);
  size_t length = mebibyte;
  while (!try_register(pd, start, length)) NEED(length /= 2);
  NEED(length == 65536);
}

CASE(register_read_only) { try_register(bare_pd(), map(page_size, PROT_READ, "/bin/bash"), page_size); }

CASE(register_unmapped) {
  ibv_pd* pd = bare_pd();
  char* start = map(3 * page_size);
  NEED(munmap(start + page_size, page_size) == 0);
  try_register(pd, start, 3 * page_size);
}

CASE(ok_read_only_for_reading) {
  NEED(try_register(bare_pd(), map(page_size, PROT_READ, "/bin/bash"), page_size, IBV_ACCESS_REMOTE_READ));
}

// The lab has no GPU. This is what its memory looks like from the host: a mapping of the driver's node that the
// processor may not touch.
char* map_gpu_memory() {
  replace_dev();
  make_node("/dev/nvidia0", 0666, makedev(1, 5));
  void* start = mmap(nullptr, mebibyte, PROT_NONE, MAP_PRIVATE, open("/dev/nvidia0", O_RDWR), 0);
  NEED(start != MAP_FAILED);
  tell_hex("address", reinterpret_cast<uintptr_t>(start));
  return static_cast<char*>(start);
}

CASE(register_gpu_memory) {
  ibv_pd* pd = bare_pd();
  try_register(pd, map_gpu_memory(), mebibyte);
}

CASE(ok_falls_back_on_host_memory) {
  ibv_pd* pd = bare_pd();
  for (char* start : {map_gpu_memory(), map(mebibyte)}) {
    if (try_register(pd, start, mebibyte)) return;
  }
  NEED(!"host memory can be registered");
}

CASE(register_bad_flags) { try_register(bare_pd(), map(page_size), page_size, IBV_ACCESS_REMOTE_WRITE); }

CASE(register_again_and_again) {
  ibv_pd* pd = bare_pd();
  char* start = map(page_size);
  for (int i = 0; i < 25; ++i) try_register(pd, start, page_size, IBV_ACCESS_REMOTE_ATOMIC);
}

CASE(ok_falls_back_from_odp) {
  ibv_pd* pd = bare_pd();
  char* start = map(page_size);
  if (!try_register(pd, start, page_size, all_access | IBV_ACCESS_ON_DEMAND)) {
    NEED(try_register(pd, start, page_size, all_access));
  }
}

}  // namespace
}  // namespace cases
