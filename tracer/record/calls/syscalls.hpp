// Records the system calls that fail beneath an RDMA call. They are what exposes a mislabelled error.
#pragma once

#include "tracer/record/calls/control.hpp"

namespace rdmatrace::record {

/// For a function of libc that an RDMA library called, and that has just failed. Leaves errno as it was.
void record_failed_syscall(const CallFrame& frame);

/// Writes the record that stands for the repeats of the latest failed system call, if there were any.
void end_repeated_syscall(Thread& thread);

}  // namespace rdmatrace::record
