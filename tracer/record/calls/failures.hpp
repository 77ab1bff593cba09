// What is done at a failure beyond recording the call: gathering evidence, keeping what led to it, and logging.
#pragma once

#include "tracer/api/facts.hpp"
#include "tracer/record/calls/control.hpp"

namespace rdmatrace::record {

struct VerbFailure {
  int result = 0;
  int errno_before = 0;
  int errno_after = 0;
  uint64_t site = 0;
  uint32_t bad_wr = format::kNoBadWr;
  uint64_t rejected = 0;  // How many requests, at the end of the chain, were not posted.
};

/// Writes the ResultRecord of the record just before the cursor.
void put_result(Thread& thread, const VerbFailure& failure, uint32_t accepted, uint32_t done);

/// Completes the thread's open post as a failure, and reports it.
[[gnu::cold]] void record_post_failure(Thread& thread, format::Verb verb, Queue& queue, format::LaneIndex lane,
                                       const VerbFailure& failure);
[[gnu::cold]] void report_verb_failure(Thread& thread, format::Verb verb, ObjectId object, const VerbFailure& failure);
[[gnu::cold]] void report_failed_completion(Thread& thread, format::Verb verb, ibv_context* context,
                                            const format::Completion& completion, uint64_t site);

/// Records an error that was found in a CQ's ring, during the call at `site` or, with 0, as the process ends. It needs
/// the stack that on_private_stack() gives.
void report_error_entry(Thread& thread, const api::ErrorEntryFact& fact, ibv_context* context, uint64_t site);

/// Counts a failed completion in the trace's header.
[[gnu::cold]] void count_failed_completion(const format::Completion& completion);

/// Appends the record at the start of the thread's scratch, of a call that failed or that reported a failure.
/// `first_serial` is that of the first call nested in it, or 0.
void append_failed_call(Thread& thread, const CallFrame& frame, const Outcome& outcome, uint64_t first_serial);

}  // namespace rdmatrace::record
