// C++ code in a C host, as Python's modules are: the shape in which a second unwinder in the process does harm.
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <stdexcept>

#include "loop.h"

namespace {

// Shows that the thread can still be traced while it unwinds.
struct LastWords {
  ~LastWords() {
    short_session(1);
    puts("destructor ran");
  }
};

loop open_and_fail() {
  loop opened = loop_open();
  refused_registration(&opened, 64);
  return opened;
}

void* block_on_cq_event(void* context) {
  LastWords last_words;
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  ibv_get_cq_event(ibv_create_comp_channel(static_cast<ibv_context*>(context)), &cq, &cq_context);
  return nullptr;
}

void* block_on_async_event(void* context) {
  LastWords last_words;
  ibv_async_event event{};
  ibv_get_async_event(static_cast<ibv_context*>(context), &event);
  return nullptr;
}

void* block_on_cm_event(void* /*context*/) {
  LastWords last_words;
  rdma_cm_event* event = nullptr;
  rdma_get_cm_event(rdma_create_event_channel(), &event);
  return nullptr;
}

void* exit_thread(void* /*context*/) {
  LastWords last_words;
  pthread_exit(nullptr);
}

void cancel_thread(void* (*body)(void*)) {
  loop opened = open_and_fail();
  pthread_t thread{};
  void* result = nullptr;
  NEED(!pthread_create(&thread, nullptr, body, opened.context));
  usleep(100'000);
  NEED(!pthread_cancel(thread) && !pthread_join(thread, &result));
  puts(result == PTHREAD_CANCELED ? "cancelled" : "returned");
  loop_writes(&opened, 1, 10);
}

}  // namespace

extern "C" {

void cancel_in_ibv_get_cq_event() { cancel_thread(block_on_cq_event); }
void cancel_in_ibv_get_async_event() { cancel_thread(block_on_async_event); }
void cancel_in_rdma_get_cm_event() { cancel_thread(block_on_cm_event); }

void call_pthread_exit() {
  pthread_t thread{};
  NEED(!pthread_create(&thread, nullptr, exit_thread, open_and_fail().context) && !pthread_join(thread, nullptr));
}

void throw_exception() {
  try {
    LastWords last_words;
    open_and_fail();
    throw std::runtime_error("no region");
  } catch (const std::runtime_error& error) {
    printf("caught %s\n", error.what());
  }
}

}  // extern "C"
