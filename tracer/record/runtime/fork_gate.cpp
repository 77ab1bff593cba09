#include "tracer/record/runtime/fork_gate.hpp"

#include <atomic>

namespace rdmatrace::record {
namespace {

constexpr int kLongestWaitAtGate = 5000;  // In pauses, so about a second.

// Each side raises its own count and then reads the other's, in sequential order.
constinit std::atomic<int> walkers = 0;
constinit std::atomic<int> forkers = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local int depth = 0;

}  // namespace

NoFork::NoFork() {
  if (depth++ != 0) return;
  ++walkers;
  for (int pauses = 0; forkers != 0 && pauses < kLongestWaitAtGate; ++pauses) {
    --walkers;
    pause_briefly();
    ++walkers;
  }
}

NoFork::~NoFork() {
  if (--depth == 0) --walkers;
}

void close_fork_gate() {
  // The program's own fork handlers may call verbs, and must not wait for themselves.
  const int own = depth++ != 0 ? 1 : 0;
  ++forkers;
  for (int pauses = 0; walkers > own && pauses < kLongestWaitAtGate; ++pauses) pause_briefly();
}

void open_fork_gate() {
  // In a child, reset_fork_gate() has zeroed the count.
  if (forkers > 0) --forkers;
  --depth;
}

void reset_fork_gate() {
  forkers = 0;
  walkers = 0;
}

}  // namespace rdmatrace::record
