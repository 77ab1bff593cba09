#include "objects.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host.h"

enum { FIRST_ID = 0x100, ID_LIMIT = 0x8000 };

static struct card {
  pthread_mutex_t lock;
  uint32_t ids_tried;  // Ids are handed out in turn, so that a stale one stays invalid for long.
  struct object objects[ID_LIMIT];
} * card;

pid_t own_pid;
bool is_roce;

static uint64_t own_token;
static uint32_t own_ids[ID_LIMIT];
static uint32_t own_count;

// The lock is robust because tests kill processes at any moment.
static void initialize_lock(pthread_mutex_t* lock) {
  pthread_mutexattr_t attr;
  pthread_mutexattr_init(&attr);
  pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(lock, &attr);
}

static struct card* map_card(const char* folder) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/card", folder);
  const int fd = openat(AT_FDCWD, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return NULL;
  // The file lock lasts until the close, so no other process sees a table that is half made.
  const bool is_new = lockf(fd, F_LOCK, 0) == 0 && lseek(fd, 0, SEEK_END) == 0 && ftruncate(fd, sizeof *card) == 0;
  struct card* mapped = mmap(NULL, sizeof *card, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (mapped != MAP_FAILED && is_new) initialize_lock(&mapped->lock);
  syscall(SYS_close, fd);
  return mapped == MAP_FAILED ? NULL : mapped;
}

bool attach_card(const char* folder) {
  if (!card) card = map_card(folder);
  if (!card) return false;
  own_pid = getpid();
  own_token = now_ns() << 16 ^ own_pid;
  own_count = 0;
  is_roce = is_switched_on("FAKE_MLX5_ROCE");
  allow_dma();
  return true;
}

void lock_card(void) {
  if (pthread_mutex_lock(&card->lock) == EOWNERDEAD) pthread_mutex_consistent(&card->lock);
}

void unlock_card(void) { pthread_mutex_unlock(&card->lock); }

uint32_t id_of(const struct object* object) { return object - card->objects; }
struct object* used_object(const struct object* user, enum use use) {
  return &card->objects[user->uses[use]];
}
uint32_t own_object_count(void) { return own_count; }
struct object* own_object(uint32_t index) {
  return &card->objects[own_ids[index]];
}

// Nobody frees the objects of a process that was killed, so they count as free once their owner is gone.
static bool exists(const struct object* object) {
  if (object->kind == KIND_FREE) return false;
  if (object->token == own_token) return true;
  uint64_t token;
  return dma_read(object->pid, object->token_address, &token, sizeof token) && token == object->token;
}

struct object* find_object(uint64_t id, enum kind kind) {
  if (id >= ID_LIMIT) return NULL;
  struct object* object = &card->objects[id];
  return (object->kind == kind || kind == KIND_ANY) && exists(object) ? object : NULL;
}

struct object* find_own_object(int context, uint64_t id, enum kind kind) {
  struct object* object = find_object(id, kind);
  return object && object->pid == own_pid && object->context == context ? object : NULL;
}

struct object* create_object(int context, enum kind kind) {
  for (int tries = 0; tries < ID_LIMIT - FIRST_ID; ++tries) {
    struct object* object = &card->objects[FIRST_ID + card->ids_tried++ % (ID_LIMIT - FIRST_ID)];
    if (exists(object)) continue;
    *object = (struct object){.kind = kind,
                              .pid = own_pid,
                              .token = own_token,
                              .token_address = (uintptr_t)&own_token,
                              .context = context,
                              .channel = -1};
    own_ids[own_count++] = id_of(object);
    return object;
  }
  fputs("simulated mlx5: the table of objects is full\n", stderr);
  abort();
}

static void release(uint32_t index) {
  own_object(index)->kind = KIND_FREE;
  own_ids[index] = own_ids[--own_count];
}

int destroy_object(struct object* object) {
  if (!object) return EINVAL;
  uint32_t index = 0;
  for (uint32_t i = 0; i < own_count; ++i) {
    if (own_object(i) == object) index = i;
    for (int use = 0; use < USE_COUNT; ++use)
      if (own_object(i)->uses[use] == id_of(object)) return EBUSY;
  }
  release(index);
  return 0;
}

void destroy_objects_of(int context) {
  for (uint32_t i = own_count; i-- > 0;)
    if (own_object(i)->context == context) release(i);
}
