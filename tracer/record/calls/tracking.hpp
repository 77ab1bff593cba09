// Keeps the table of objects up to date with the calls that make, change and destroy them.
#pragma once

#include "tracer/record/calls/control.hpp"

namespace rdmatrace::record {

/// Finds the object that the call acts on. An event's acknowledgement is counted now, since it may let another thread
/// destroy the object.
void before_call(Thread& thread, CallFrame& frame);

/// `start` is when the call began. An object that it destroyed is still there to be described.
Outcome after_success(Thread& thread, const CallFrame& frame, uint64_t start);

}  // namespace rdmatrace::record
