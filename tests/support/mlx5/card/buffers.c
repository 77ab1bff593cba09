#include "buffers.h"

#include <sys/param.h>

#include "host.h"

static void add_buffer(struct buffers* list, struct buffer buffer) {
  list->at[list->count++] = buffer;
  list->length += buffer.length;
}

void add_own_buffer(struct buffers* list, const void* address, uint64_t length) {
  add_buffer(list, (struct buffer){own_pid, (uintptr_t)address, length});
}

bool add_keyed_buffer(struct buffers* list, const struct object* qp, uint32_t key, uint64_t iova, uint64_t length,
                      uint32_t access) {
  const struct object* mkey = find_object(key >> 8, KIND_MKEY);
  if (!mkey || mkey->uses[USE_PD] != qp->uses[USE_PD]) return false;
  const struct memory* memory = &mkey->memory;
  if (memory->key != key || (access & ~memory->access)) return false;
  const uint64_t offset = iova - memory->iova;
  if (offset > memory->length || length > memory->length - offset) return false;
  if (memory->parent_key) return add_keyed_buffer(list, qp, memory->parent_key, memory->address + offset, length, 0);
  add_buffer(list, (struct buffer){mkey->pid, memory->address + offset, length});
  return true;
}

bool add_segment(struct buffers* list, const struct object* qp, const struct mlx5_wqe_data_seg* segment,
                 uint32_t access) {
  const uint32_t length = segment->byte_count ? be32toh(segment->byte_count) : 1U << 31;  // 0 stands for 2 GiB.
  return add_keyed_buffer(list, qp, be32toh(segment->lkey), be64toh(segment->addr), length, access);
}

void copy_buffers(const struct buffers* to, const struct buffers* from) {
  static uint8_t bounce[1 << 16];
  const struct buffer* source = from->at;
  const struct buffer* target = to->at;
  uint64_t source_offset = 0;
  uint64_t target_offset = 0;
  while (source < from->at + from->count && target < to->at + to->count) {
    const uint64_t size = MIN(sizeof bounce, MIN(source->length - source_offset, target->length - target_offset));
    dma_read(source->pid, source->address + source_offset, bounce, size);
    dma_write(target->pid, target->address + target_offset, bounce, size);
    source_offset += size;
    target_offset += size;
    if (source_offset == source->length) {
      ++source;
      source_offset = 0;
    }
    if (target_offset == target->length) {
      ++target;
      target_offset = 0;
    }
  }
}
