// The state of a device and its ports, asked of the library and of sysfs.
#pragma once

#include "tracer/format/schema.hpp"

struct ibv_context;

namespace rdmatrace::record {

struct Thread;

/// For a device that was just opened: its limits, and each port's state and GIDs.
void record_device(Thread& thread, ibv_context* context, format::ObjectId id);

/// For a device that was just given a PD: the counters that later ones are compared with. Libraries open every device
/// to look at it, and a card takes milliseconds to give its counters, so a process reads them once for each that it
/// uses.
void record_first_counters(Thread& thread, ibv_context* context);

/// The ports again, at a failure. Rate-limited. While the thread holds a CQ's lock, the counters are left for
/// record_owed_counters().
void record_ports(Thread& thread, ibv_context* context, bool holds_cq_lock = false);
void record_owed_counters(Thread& thread);

}  // namespace rdmatrace::record
