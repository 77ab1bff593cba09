#include "tracer/record/evidence/facts.hpp"

#include "tracer/api/facts.hpp"
#include "tracer/record/evidence/encoder.hpp"
#include "tracer/record/state/session.hpp"
#include "tracer/record/state/thread.hpp"
#include "tracer/record/state/upcalls.hpp"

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

template <class T>
T* only_if(bool is_wanted, const void* address) {
  return is_wanted ? static_cast<T*>(const_cast<void*>(address)) : nullptr;
}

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
                     const api::Evidence* evidence, uint64_t site) {
  FactRecord record(thread, id, fact);
  record.head().site = site;
  record.head().object = object;
  if (evidence != nullptr) add_evidence(thread, record.bytes(), *evidence);
  return append_control(Locked(thread), record.head());
}

void record_adoption(Thread& thread, format::ObjectId id, const void* address) {
  using enum format::ObjectKind;
  const format::ObjectKind kind = format::kind_of(id);
  const api::AdoptedFact fact = {only_if<ibv_context>(kind == Context, address),
                                 only_if<ibv_pd>(kind == Pd, address),
                                 only_if<ibv_mr>(kind == Mr, address),
                                 only_if<ibv_cq>(kind == Cq, address),
                                 only_if<ibv_qp>(kind == Qp, address),
                                 only_if<ibv_srq>(kind == Srq, address),
                                 only_if<ibv_wq>(kind == Wq, address)};
  record_fact(thread, api::CallId::fact_adopted, &fact, id);
}

bool record_lasting_fact(Thread& thread, api::CallId id, const void* fact) {
  FactRecord record(thread, id, fact);
  const Locked session(thread);
  return session && session->pool.append_fact(record.head());
}

}  // namespace rdmatrace::record
