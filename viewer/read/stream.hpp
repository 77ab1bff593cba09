// The events of one or more traces, merged in order of time. It holds a chunk per thread, never a whole trace.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "viewer/read/event.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::read {

enum class Order {
  Entry,   // As people read them: a call comes before those nested in it.
  Return,  // As they take effect: nested calls come first, and unfinished ones last.
};

/// Yields facts too, except @process and @module, which Trace has.
class EventStream {
 public:
  /// How many of a chunk's first bytes to pass over, since an earlier stream gave their events.
  using Seen = std::function<uint32_t(const Trace&, const Chunk&)>;

  EventStream(std::span<const Trace* const> traces, Order order, const Seen& seen = {});
  EventStream(const Trace& trace, Order order);
  ~EventStream();

  /// Null at the end.
  const Event* next();

  /// For showing progress.
  [[nodiscard]] uint64_t bytes_read() const { return bytes_read_; }

 private:
  class Run;
  void add_runs(const Trace& trace, const Seen& seen);
  void push(Run* run);
  Run* pop();

  Order order_;
  uint64_t bytes_read_ = 0;
  std::vector<std::unique_ptr<Run>> runs_;
  std::vector<Run*> heap_;
  Run* current_ = nullptr;
};

}  // namespace rdmatrace::read
