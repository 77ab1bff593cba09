#include "tracer/record/evidence/failures.hpp"

#include <algorithm>
#include <charconv>

#include "tracer/api/constants.hpp"
#include "tracer/format/errors.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/evidence/gatherer.hpp"
#include "tracer/record/evidence/modules.hpp"
#include "tracer/record/evidence/ports.hpp"
#include "tracer/record/loader/elf.hpp"
#include "tracer/record/runtime/log.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/lanes.hpp"

namespace rdmatrace::record {
namespace {

using api::CallId;
using format::CallRecord;

/// However many kinds of failure there are.
constinit RateLimit all_evidence{200, kSecondNs / 100};

RecentFailure& recall(Thread& thread, const FailureKind& kind) {
  for (RecentFailure& recent : thread.recent_failures) {
    if (recent.kind == kind) return recent;
  }
  RecentFailure& recent = thread.recent_failures[thread.next_recent_failure++ % thread.recent_failures.size()];
  recent.kind = kind;
  recent.evidence.reset();
  recent.chunk = nullptr;
  recent.passed_over = 0;
  return recent;
}

bool deserves_evidence(RecentFailure& recent) {
  const bool allowed = recent.evidence.allow() && all_evidence.allow();
  recent.passed_over += allowed ? 0 : 1;
  return allowed;
}

std::string hex(uint64_t value) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.begin(), std::to_chars(digits.begin(), digits.end(), value, 16).ptr);
}

std::string site_text(uint64_t site) {
  std::string text = hex(site);
  each_module([&](const LoadedModule& module) {
    if (!module.contains(site)) return true;
    const std::string_view path = *module.info().dlpi_name != '\0' ? module.info().dlpi_name : program_invocation_name;
    text = std::string(path.substr(path.rfind('/') + 1)) + '+' + hex(site - module.info().dlpi_addr);
    return false;
  });
  return text;
}

std::string describe_error(int error) {
  return error != 0 ? format::errno_name(error) + " (" + error_text(error) + ")" : "no errno";
}

std::string describe_object(ObjectId id) {
  if (id == 0) return {};
  return " on " + std::string(format::kObjectNames[static_cast<size_t>(format::kind_of(id))]) + '#' +
         std::to_string(format::number_of(id));
}

int error_in(const CallRecord& record) {
  return format::error_of(api::kCalls[record.call].result.convention, record.result, record.errno_after);
}

void log_at(RecentFailure& recent, bool injected, const std::string& what) {
  log_failure(what + (injected ? " [injected]" : "") + ", at " + site_text(recent.kind.site),
              std::exchange(recent.passed_over, 0));
}

void log_call(const Thread& thread, RecentFailure& recent, const CallRecord& record, const Outcome& outcome) {
  std::string what = api::kCalls[record.call].name + describe_object(record.object);
  if ((record.flags & format::kFailed) != 0) {
    what += " failed: " + describe_error(error_in(record));
  } else if (outcome.news_names != nullptr) {
    what.append(" brought ").append(outcome.news_names->name_of(outcome.news));
  } else {
    what += " found no device";
  }
  const CallRecord& inner = thread.innermost_failure;
  if (inner.start_ticks > record.start_ticks && (record.flags & format::kFailed) != 0 &&
      error_in(inner) != error_in(record)) {
    what +=
        std::string("; beneath it, ") + api::kCalls[inner.call].name + " failed: " + describe_error(error_in(inner));
  }
  log_at(recent, (record.flags & format::kInjected) != 0, what);
}

/// A QP, a PD and a CM id each begin with their context.
ibv_context* context_of(const CallFrame& frame, const Outcome& outcome) {
  if (outcome.subject_address == nullptr || frame.call->has(format::kDestroys)) return nullptr;
  const ObjectKind kind = format::kind_of(outcome.object);
  if (kind == ObjectKind::Context) return static_cast<ibv_context*>(outcome.subject_address);
  if (kind == ObjectKind::CmChannel || !is_readable(outcome.subject_address, sizeof(void*))) return nullptr;
  auto* context = *static_cast<ibv_context**>(outcome.subject_address);
  return find_object(ObjectKind::Context, context) != nullptr ? context : nullptr;
}

void gather_memory(const CallFrame& frame, Gatherer& gatherer) {
  if (api::id_of(*frame.call) == CallId::ibv_reg_mr_ex) {
    const auto* attr = reinterpret_cast<const api::newer::MrInitAttr*>(frame.words[1]);
    if (!is_readable(attr, sizeof *attr) || (attr->comp_mask & api::newer::IBV_REG_MR_MASK_ADDR) == 0) return;
    return gatherer.add_memory(reinterpret_cast<uintptr_t>(attr->addr), attr->length);
  }
  const std::optional<uint64_t> start = frame.call->argument(api::Role::RangeStart, frame.words);
  const std::optional<uint64_t> length = frame.call->argument(api::Role::RangeLength, frame.words);
  if (start && length) gatherer.add_memory(*start, *length);
}

/// `describe` gives the line for the log.
template <class Describe>
void report(Thread& thread, format::Verb verb, ObjectId object, const api::IncidentFact& fact, uint64_t site,
            ibv_context* context, bool injected, const Describe& describe) {
  const KeepErrno keep;
  trace_file()->set_flag(format::kHadFailure);
  const FailureKind kind = {site, static_cast<uint32_t>(verb), fact.error - fact.status};
  RecentFailure& recent = recall(thread, kind);
  const bool with_evidence = deserves_evidence(recent);
  if (!with_evidence && recent.chunk == thread.chunk) return;
  recent.chunk = thread.chunk;
  uint64_t serial = 0;
  if (with_evidence) {
    on_private_stack([&] {
      record_new_modules(thread);
      record_ports(thread, context);
      Gatherer gatherer;
      gatherer.add_stack();
      serial = record_fact(thread, CallId::fact_incident, &fact, object, &gatherer.evidence());
      if (is_logging()) log_at(recent, injected, describe());
    });
  }
  const Locked session(thread);
  if (session) session->pool.keep_failure(kind, serial, serial, thread.chunk, with_evidence);
}

}  // namespace

void put_result(Thread& thread, const VerbFailure& failure, uint32_t accepted, uint32_t done) {
  auto* record = reinterpret_cast<format::ResultRecord*>(thread.cursor);
  *record = {0,
             format::kResultRecord,
             thread.injecting ? uint8_t{format::kInjected} : uint8_t{0},
             failure.result,
             failure.errno_before,
             failure.errno_after,
             failure.bad_wr,
             accepted,
             done};
  thread.commit(record + 1);
}

void record_post_failure(Thread& thread, format::Verb verb, Object& queue, format::LaneIndex lane,
                         const VerbFailure& failure) {
  auto* post = reinterpret_cast<format::Post*>(std::exchange(thread.open_post, nullptr));
  // Unless a signal handler has recorded something in between.
  if (post != nullptr && reinterpret_cast<std::byte*>(post) + post->head.size == thread.cursor) {
    const format::Lane& done = queue.slot->lanes[lane == format::kSends ? format::kSendsDone : format::kReceivesDone];
    post->head.flags |= format::kReturned | format::kFailed;
    put_result(thread, failure, post->count - std::min<uint64_t>(failure.rejected, post->count),
               load_relaxed(done.own[format::kCount]) + load_relaxed(done.shared[format::kCount]));
  }
  report_verb_failure(thread, verb, queue.id, failure);
}

void report_verb_failure(Thread& thread, format::Verb verb, ObjectId object, const VerbFailure& failure) {
  add_shared(trace_file()->counts()[static_cast<size_t>(verb)].failed, 1);
  const api::Call& call = api::call(api::id_of(verb));
  const int error =
      failure.result != 0 ? format::error_of(call.result.convention, failure.result, failure.errno_after) : 0;
  report(thread, verb, object, {call.name, error, 0}, failure.site, nullptr, std::exchange(thread.injecting, false),
         [&] { return call.name + describe_object(object) + " failed: " + describe_error(error); });
}

void report_failed_completion(Thread& thread, format::Verb verb, ibv_context* context,
                              const format::Completion& completion, uint64_t site) {
  const api::IncidentFact fact = {api::call(api::id_of(verb)).name, 0, static_cast<int32_t>(completion.status)};
  report(thread, verb, completion.qp, fact, site, context, completion.injected != 0, [&] {
    return "wr_id " + std::to_string(completion.wr_id) + describe_object(completion.qp) + " completed with " +
           std::string(api::kWcStatus.name_of(completion.status)) + ", vendor_err " + hex(completion.vendor_err);
  });
}

void append_failed_call(Thread& thread, const CallFrame& frame, const Outcome& outcome, uint64_t first_serial) {
  auto& record = *reinterpret_cast<CallRecord*>(thread.scratch.data());
  const int error = (record.flags & format::kFailed) != 0 ? error_in(record) : 0;
  if (record.depth == 0 && error != EOPNOTSUPP && error != ENOSYS) trace_file()->set_flag(format::kHadFailure);
  const FailureKind kind = {record.site, record.call, error - outcome.news};
  RecentFailure& recent = recall(thread, kind);
  const bool with_evidence = deserves_evidence(recent);
  if (with_evidence) {
    on_private_stack([&] {
      Gatherer gatherer;
      gatherer.add_stack();
      gatherer.add_limits();
      gather_memory(frame, gatherer);
      if (api::id_of(*frame.call) == CallId::ibv_get_device_list) gatherer.add_kernel_devices();
      add_evidence(thread, thread.scratch, gatherer.evidence());
      if (frame.call->has(format::kUsesPort)) record_ports(thread, context_of(frame, outcome));
      if (record.depth == 0 && is_logging()) log_call(thread, recent, record, outcome);
    });
  }
  const Locked session(thread);
  if (!session) return;
  const uint64_t serial = session->pool.append_control(record, Milestone::None);
  session->pool.keep_failure(kind, serial, first_serial != 0 ? first_serial : serial, thread.chunk, with_evidence);
}

}  // namespace rdmatrace::record
