// Records of what the recorder found out, as opposed to what the program called.
#pragma once

#include "tracer/api/calls.hpp"

namespace rdmatrace::api {
struct Evidence;
}

namespace rdmatrace::record {

struct Thread;

/// Pads a record whose bytes are in place after it, and sets its size.
void seal(format::CallRecord& record);

/// Encodes `evidence` after the record's arguments, as far as `buffer`, which the record starts, has room.
void add_evidence(Thread& thread, std::span<std::byte> buffer, const api::Evidence& evidence);

/// `fact` is the struct of the row `id`. It is kept for as long as `object` is. Returns its serial, or 0.
/// These two need the stack that on_private_stack() gives.
uint64_t record_fact(Thread& thread, api::CallId id, const void* fact, format::ObjectId object,
                     const api::Evidence* evidence = nullptr, uint64_t site = 0);
/// For the facts that are never overwritten.
bool record_lasting_fact(Thread& thread, api::CallId id, const void* fact);

}  // namespace rdmatrace::record
