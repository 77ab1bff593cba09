#include "tracer/record/runtime/arena.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <span>
#include <utility>

#include "tracer/record/runtime/mutex.hpp"

namespace rdmatrace::record::arena {
namespace {

struct alignas(16) Block {
  size_t size;  // With this header.
  Block* next_free;
};

constexpr size_t kLargestClass = 128 << 10;
constexpr size_t kSlabBytes = 1 << 20;

// Untouched, these cost nothing. The first lets a process that makes no RDMA call start without a system call.
alignas(Block) constinit std::array<std::byte, 256 << 10> first_slab{};
alignas(Block) constinit std::array<std::byte, 4 << 20> reserve{};

constinit Mutex mutex;
constinit std::span<std::byte> slab = first_slab;
constinit std::array<Block*, std::bit_width(kLargestClass) + 1> free_lists{};
constinit std::atomic<size_t> reserve_used = 0;

std::byte* map(size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED ? static_cast<std::byte*>(pages) : nullptr;
}

std::byte* from_reserve(size_t size) {
  const size_t start = reserve_used.fetch_add(size, std::memory_order_relaxed);
  return start + size <= reserve.size() ? &reserve[start] : nullptr;
}

void* from_slab(size_t size) {
  Block*& first_free = free_lists[std::bit_width(size)];
  if (Block* block = first_free) {
    first_free = block->next_free;
    return block;
  }
  if (slab.size() < size) {
    std::byte* pages = map(kSlabBytes);
    if (pages == nullptr) return nullptr;
    slab = {pages, kSlabBytes};
  }
  std::byte* block = slab.data();
  slab = slab.subspan(size);
  return block;
}

}  // namespace

void* allocate(size_t size) {
  size += sizeof(Block);
  void* memory = nullptr;
  if (size > kLargestClass) {
    size = (size + alignof(Block) - 1) & ~(alignof(Block) - 1);
    memory = map(size);
  } else {
    size = std::bit_ceil(size);
    if (mutex.lock()) {
      memory = from_slab(size);
      mutex.unlock();
    }
  }
  if (memory == nullptr) memory = from_reserve(size);
  if (memory == nullptr) return nullptr;
  auto* block = static_cast<Block*>(memory);
  block->size = size;
  return block + 1;
}

size_t size_of(const void* block) { return (static_cast<const Block*>(block) - 1)->size - sizeof(Block); }

void release(void* block) {
  if (block == nullptr || (block >= reserve.data() && block < reserve.data() + reserve.size())) return;
  Block* header = static_cast<Block*>(block) - 1;
  if (header->size > kLargestClass) {
    munmap(header, header->size);
  } else if (mutex.lock()) {
    header->next_free = std::exchange(free_lists[std::bit_width(header->size)], header);
    mutex.unlock();
  }
}

bool is_exhausted() { return reserve_used.load(std::memory_order_relaxed) != 0; }

void reset_after_fork() {
  mutex.reset();
  free_lists = {};
  slab = {};
}

}  // namespace rdmatrace::record::arena
