// The state of a device and its ports, asked of the library and of sysfs.
#pragma once

#include "tracer/format/schema.hpp"

struct ibv_context;

namespace rdmatrace::record {

struct Thread;

/// For a device that was just opened: its limits, and each port's state, GIDs and counters.
void record_device(Thread& thread, ibv_context* context, format::ObjectId id);

/// The ports again, at a failure. Rate-limited.
void record_ports(Thread& thread, ibv_context* context);

}  // namespace rdmatrace::record
