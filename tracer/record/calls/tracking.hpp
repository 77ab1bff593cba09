// What calls do to the recorder's Objects.
#pragma once

#include "tracer/record/calls/control.hpp"

namespace rdmatrace::record {

/// Finds the frame's subject. An acknowledgement is counted here, since it may let another thread destroy the object.
void before_call(Thread& thread, CallFrame& frame);

/// `start` is when the call began. An object that it destroyed is still there to be described.
Outcome after_success(Thread& thread, const CallFrame& frame, uint64_t start);

}  // namespace rdmatrace::record
