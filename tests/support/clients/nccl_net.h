// NCCL's InfiniBand transport, as the table of functions through which NCCL itself drives it.
#pragma once

#include <stddef.h>
#include <stdint.h>

// NCCL 2.20 to 2.23 has version 8 of the table. It lacks some arguments of versions 11 and 12, which 2.28 and later
// have.
#ifdef NCCL_NET_V8
#define SINCE_V11(...)
typedef int message_size;
enum { OLDEST_NCCL = 22000, NEWEST_NCCL = 22399 };
#else
#define SINCE_V11(...) __VA_ARGS__,
typedef size_t message_size;
enum { OLDEST_NCCL = 22800, NEWEST_NCCL = 29999 };
#endif

enum { NCCL_HANDLE_SIZE = 128, NCCL_HOST_MEMORY = 1 };

// Each function returns 0 on success. None blocks: connect, accept and isend leave their result NULL until they can go
// on.
struct nccl_net {
  const char* name;
  int (*init)(SINCE_V11(void** context, uint64_t id, int* traffic_class, void* logger) void* unused);
  int (*devices)(int* count);
  int (*properties)(int device, void* out);
  int (*listen)(SINCE_V11(void* context) int device, void* handle, void** listener);
  int (*connect)(SINCE_V11(void* context) int device, void* handle, void** sender, void** offload);
  int (*accept)(void* listener, void** receiver, void** offload);
  int (*reg)(void* comm, void* data, size_t size, int type, void** region);
  void* reg_dmabuf;
  int (*dereg)(void* comm, void* region);
  int (*isend)(void* sender, void* data, message_size size, int tag, void* region,
               SINCE_V11(void* profile) void** request);
  int (*irecv)(void* receiver, int count, void** data, message_size* sizes, int* tags, void** regions,
               SINCE_V11(void** profiles) void** request);
  int (*iflush)(void* receiver, int count, void** data, int* sizes, void** regions, void** request);
  int (*test)(void* request, int* done, int* sizes);
  int (*close_sender)(void* sender);
  int (*close_receiver)(void* receiver);
  int (*close_listener)(void* listener);
};

// Loads the library at `path` and returns its table. Ends the program with status 2 if it cannot.
const struct nccl_net* load_nccl_net(const char* path);
