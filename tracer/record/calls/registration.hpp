// The memory that a call registers.
#pragma once

#include "tracer/record/calls/control.hpp"

namespace rdmatrace::record {

/// A call that registers nothing has neither `start` nor `dmabuf_fd`.
struct Registration {
  std::optional<uint64_t> start;
  uint64_t length = 0;
  uint32_t access = 0;
  std::optional<int> dmabuf_fd;
};

Registration registration_of(const CallFrame& frame);

/// For a registration that succeeded: whether its range has no pages that the kernel could have pinned, so that a
/// peer-memory module must have supplied a device's memory. It never touches the range's contents. Changes errno.
bool is_device_memory(const Registration& registered);

}  // namespace rdmatrace::record
