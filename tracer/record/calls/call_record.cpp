#include "tracer/record/calls/call_record.hpp"

#include "tracer/record/evidence/facts.hpp"

namespace rdmatrace::record {

using format::CallRecord;

CallRecord head_of(const Thread& thread, const CallFrame& frame, unsigned depth) {
  CallRecord head{};
  head.type = format::kCallRecord;
  head.call = static_cast<uint16_t>(api::id_of(*frame.call));
  head.depth = depth;
  head.tid = thread.tid;
  head.object = frame.subject_id;
  head.site = frame.site;
  return head;
}

void add_fields(Thread& thread, std::span<std::byte> buffer, const CallFrame& frame, Encoder::Pass pass) {
  auto& record = *reinterpret_cast<CallRecord*>(buffer.data());
  Encoder encoder(thread, buffer.subspan(sizeof record + record.args_size), frame.words, pass);
  encoder.encode(frame.call->fields, frame.words.data());
  record.args_size += encoder.size();
  if (encoder.truncated()) record.flags |= format::kTruncated;
  seal(record);
}

void append_nested(Thread& thread, CallRecord& record, Milestone milestone) {
  const uint64_t serial = append_control(Locked(thread), record, milestone);
  for (OpenCall& open : std::span(thread.open_calls).first(thread.open_count)) {
    if (open.first_serial == 0) open.first_serial = serial;
  }
}

}  // namespace rdmatrace::record
