// Builds the record of a control call or a failed system call in the thread's scratch buffer.
#pragma once

#include "tracer/record/calls/control.hpp"
#include "tracer/record/evidence/encoder.hpp"

namespace rdmatrace::record {

inline format::CallRecord& scratch_record(Thread& thread) {
  return *reinterpret_cast<format::CallRecord*>(thread.scratch.data());
}

/// A record that has what is known of the call before it is made, and no arguments yet.
format::CallRecord head_of(const Thread& thread, const CallFrame& frame, unsigned depth);

/// Adds a pass over the call's fields to the record that starts `buffer`.
void add_fields(Thread& thread, std::span<std::byte> buffer, const CallFrame& frame, Encoder::Pass pass);

/// Appends a record to the control stream, as nested in the thread's open calls.
void append_nested(Thread& thread, format::CallRecord& record, Milestone milestone = Milestone::None);

}  // namespace rdmatrace::record
