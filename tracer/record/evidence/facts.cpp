#include "tracer/record/evidence/facts.hpp"

#include "tracer/record/evidence/encoder.hpp"
#include "tracer/record/state/session.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {
namespace {

using format::CallRecord;

constexpr api::Words kNoWords{};

class FactRecord {
 public:
  FactRecord(Thread& thread, api::CallId id, const void* fact) {
    Encoder encoder(thread, bytes().subspan(sizeof(CallRecord)), kNoWords, Encoder::Pass::Fact);
    encoder.encode(api::call(id).fields, fact);
    head() = {};
    head().type = format::kCallRecord;
    head().flags = format::kReturned | (encoder.truncated() ? format::kTruncated : 0);
    head().call = static_cast<uint16_t>(id);
    head().tid = thread.tid;
    head().start_ticks = head().end_ticks = ticks();
    head().args_size = encoder.size();
    seal(head());
  }

  CallRecord& head() { return *reinterpret_cast<CallRecord*>(bytes_.data()); }
  std::span<std::byte> bytes() { return bytes_; }

 private:
  alignas(8) std::array<std::byte, kLongestRecord> bytes_{};
};

}  // namespace

void seal(CallRecord& record) {
  const size_t used = sizeof record + record.args_size + record.evidence_size;
  record.size = (used + 3) / 4 * 4;
  std::memset(reinterpret_cast<std::byte*>(&record) + used, 0, record.size - used);
}

void add_evidence(Thread& thread, std::span<std::byte> buffer, const api::Evidence& evidence) {
  auto& record = *reinterpret_cast<CallRecord*>(buffer.data());
  Encoder encoder(thread, buffer.subspan(sizeof record + record.args_size), kNoWords, Encoder::Pass::Fact);
  encoder.encode(api::evidence_struct().fields, &evidence);
  record.evidence_size = encoder.size();
  seal(record);
}

uint64_t record_fact(Thread& thread, api::CallId id, const void* fact, format::ObjectId object,
                     const api::Evidence* evidence) {
  FactRecord record(thread, id, fact);
  record.head().object = object;
  if (evidence != nullptr) add_evidence(thread, record.bytes(), *evidence);
  const Locked session(thread);
  return session ? session->pool.append_control(record.head(), Milestone::None) : 0;
}

bool record_lasting_fact(Thread& thread, api::CallId id, const void* fact) {
  FactRecord record(thread, id, fact);
  const Locked session(thread);
  return session && session->pool.append_fact(record.head());
}

}  // namespace rdmatrace::record
