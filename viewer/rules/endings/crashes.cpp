// Fatal signals, and the NULL of a failed call that is behind many of them.
#include <csignal>

#include "tracer/api/cm_structs.hpp"
#include "viewer/rules/endings/crash.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Failure;
using How = read::Ending::How;

/// The kind of object that is NULL because of this failure. None stands for a device, or a list of them.
std::optional<ObjectKind> null_left_by(const Failure& failure) {
  const Call& call = failure.call;
  if (call.type->makes_inside != ObjectKind::None) return call.type->makes_inside;
  if (call.type->has(format::kBindsDevice)) return ObjectKind::Context;
  if (call.type->convention == format::Convention::Null) return call.type->returns();
  return call.type->makes != ObjectKind::None ? std::optional(call.type->makes) : std::nullopt;
}

/// What lies at that offset of such an object, if programs or the inline verbs read it. Else empty.
std::string field_at(ObjectKind kind, uint64_t address) {
  using enum ObjectKind;
  constexpr std::pair<ObjectKind, const api::Struct*> kStructs[] = {
      {Context, &api::kContextObject}, {Pd, &api::kPdObject},           {Mr, &api::kMrObject},
      {Mw, &api::kMwObject},           {Cq, &api::kCqObject},           {Qp, &api::kQpObject},
      {Srq, &api::kSrqObject},         {Channel, &api::kChannelObject}, {CmChannel, &api::kCmChannelObject},
      {CmId, &api::kCmIdObject}};
  for (const auto& [described, type] : kStructs) {
    if (described != kind) continue;
    for (const api::Field& field : type->fields) {
      if (address == field.offset) return fmt::format("{} of struct {}", field.name, type->name);
    }
    // Every inline verb follows the first member, and calls through a table in the context.
    if (address == 0 || (kind == Context && address < type->size)) return fmt::format("in struct {}", type->name);
  }
  return "";
}

/// The call that the crashing thread was in.
const Call* interrupted_call(const Process& process) {
  const auto found = std::ranges::find_if(process.unfinished, [&](const Call& call) {
    return call.depth == 0 &&
           (process.ending().tid != 0 ? call.tid == process.ending().tid : !call.type->has(format::kBlocks));
  });
  return found != process.unfinished.end() ? &*found : nullptr;
}

/// The name of the call's parameter for that kind of object, or for any, if it was NULL. Else empty.
std::string_view null_parameter(const Call* call, std::optional<ObjectKind> kind) {
  if (call == nullptr || call->type->id >= CallId::Count) return "";
  if (kind == ObjectKind::None) return call->args["device"].is_bare_pointer() ? "device" : "";
  for (const api::Field& field : api::call(call->type->id).fields) {
    const bool is_it = kind ? field.object == kind : field.object != ObjectKind::None;
    if (is_it && call->args[field.name] && call->args[field.name].handle() == 0) return field.name;
    if (!kind) break;  // Only the first is never optional.
  }
  return "";
}

struct Suspect {
  const Failure* failure = nullptr;
  bool fits = false;  // The fault address is a field of it, or it was passed to the call that crashed.
};

Suspect find_suspect(const Process& process, std::optional<uint64_t> address) {
  Suspect best;
  for (const Failure& failure : process.failures) {
    const std::optional<ObjectKind> kind = null_left_by(failure);
    if (!kind) continue;
    const bool fits =
        !null_parameter(interrupted_call(process), *kind).empty() || (address && !field_at(*kind, *address).empty());
    const bool is_open = !failure.recovered && !is_known_probe(process, failure);
    const bool was_last = process.last_progress <= failure.last_time;
    // Offset 0 fits any pointer, and nearly any small offset fits a context.
    const bool was_just_now = process.end_time() - failure.last_time < kTimeToGiveUp && address != 0U;
    const bool is_still_null = is_open && kind != ObjectKind::Context;
    if (!(fits ? was_last || was_just_now || is_still_null : was_last && is_open)) continue;
    if (best.failure == nullptr || std::pair(fits, is_open) >= std::pair(best.fits, !best.failure->recovered))
      best = {&failure, fits};
  }
  return best;
}

void place(const Process& process, Finding& finding) {
  const read::Ending& ending = process.ending();
  finding.process = &process;
  finding.stack = ending.stack;
  // Frame 0 is the faulting instruction. Add 1, since the symbolizer subtracts 1.
  if (!finding.stack.empty()) ++finding.stack.front();
  const Call* call = interrupted_call(process);
  const Moment failed_call = finding.at;
  finding.at = {ending.time.value_or(process.last_seen), call != nullptr ? call->at.site : 0};
  for (const uint64_t frame : finding.stack) {
    const read::Module* module = process.trace->module_at(frame);
    const std::string_view name = module != nullptr ? base::base_name(module->path) : "libc.";
    if (finding.at.site == 0 && !name.starts_with("libc.") && !name.starts_with("libc-") &&
        !name.starts_with("libstdc++") && !name.starts_with("librdmatrace"))
      finding.at.site = frame;
  }
  if (finding.at.site == 0 && failed_call.site != 0) finding.at = failed_call;
  if (finding.noticed == 0) finding.noticed = finding.at.time;
  if (call != nullptr) finding.evidence.push_back("it was inside " + call_text(*call));
}

Finding null_dereference(const Context& context, const Process& process, const Suspect& suspect,
                         std::optional<uint64_t> address) {
  const Call& call = suspect.failure->call;
  const Finding why = explain_failure(context, process, *suspect.failure);
  const bool returns_it = call.type->convention == format::Convention::Null && call.failed;
  const std::string null = fmt::format("the NULL that {} {}", call.name(), returns_it ? "returned" : "left behind");
  const std::string field =
      address ? field_at(null_left_by(*suspect.failure).value_or(ObjectKind::None), *address) : "";
  Finding finding = why;
  finding.underlying = why.underlying.value_or(why.rule);
  finding.rule = Rule::NullDereference;
  finding.severity = Severity::Error;
  finding.likely = !suspect.fits || suspect.failure->recovered;
  finding.symptom = "the process crashed on " + null;
  finding.reason.clear();
  finding.cause = symptom_and_reason(why);
  finding.evidence = {
      !field.empty() ? fmt::format("the fault address {:#x} is {}, in {}", *address, field, null)
      : address      ? fmt::format("the fault address {:#x} is next to NULL", *address)
                     : "no fault address was recorded; `--saw` takes it from the "
                       "program's crash line",
      fmt::format("{} failed {}: {}", call.name(), context.when_and_where(process, call.at), why.cause)};
  finding.evidence.insert(finding.evidence.end(), why.evidence.begin(), why.evidence.end());
  finding.fix = fmt::format("check the result of {}, and {}", call.name(), why.fix);
  return finding;
}

/// The failed completion that the last call of the process gave it, and its QP.
std::pair<const model::QpFailure*, const Qp*> last_polled_failure(const Process& process) {
  for (const auto& qp : process.qps) {
    if (qp->failure && qp->failure->polled.time == process.last_action.at.time) return {qp->failure.get(), qp.get()};
  }
  for (const model::QpFailure& stray : process.stray_failures) {
    if (stray.polled.time == process.last_action.at.time) return {&stray, nullptr};
  }
  return {};
}

/// The provider reads a request's SGEs, and its inline data, in the thread that posts it.
Verdict crash_in_post(const Crash& crash) {
  for (const Work& work : crash.process.unfinished_post) {
    const read::Request& request = work.request;
    const auto holds_fault = [&](const read::Sge& sge) { return crash.address.value_or(0) - sge.addr < sge.length; };
    if (request.num_sge > 0 && request.sge_count == 0 && !work.is_built)
      return violation(Rule::RequestInvalid, "sg_list of " + work_text(work),
                       is_near_null(crash.address) ? "NULL" : "unreadable",
                       "an array of " + count_text(request.num_sge, "SGE"), "the post reads as many as num_sge gives",
                       "point sg_list at the SGEs, or set num_sge to 0");
    if ((request.send_flags & IBV_SEND_INLINE) != 0 && crash.address && std::ranges::any_of(work.sges(), holds_fault))
      return violation(Rule::LocalBuffer, "the inline data of " + work_text(work), "unreadable", "mapped",
                       "the post copies inline data from the SGE's address", "give the buffer's virtual address");
  }
  return std::nullopt;
}

Verdict crash_in_unfit_call(const Crash& crash) {
  const auto& [context, process, address, interrupted] = crash;
  Verdict verdict = interrupted != nullptr ? broken_requirement(context, process, *interrupted) : std::nullopt;
  if (verdict) verdict->symptom = fmt::format("the process {} in {}", ended_text(process), interrupted->name());
  if (verdict) verdict->follows_process = &process;  // An earlier call that failed may be why the object is not ready.
  return verdict;
}

/// An id's verbs and pd are NULL until it has a device.
Verdict crash_on_id(const Crash& crash) {
  const Process& process = crash.process;
  const bool lacked_context = !null_parameter(crash.interrupted, ObjectKind::Context).empty();
  for (const auto& [number, id] : process.ids) {
    const bool was_last = process.last_action.object == id.id;
    if (id.life.ended || id.context != 0 || id.state == model::CmState::Unknown || !(was_last || lacked_context))
      continue;
    Finding finding = id_without_device(id);
    finding.likely = !was_last || !lacked_context;
    return finding;
  }
  return std::nullopt;
}

/// Explains a crash by the last input of the process. `last_failure` is its last call, if that failed.
Finding crash_by_input(const Crash& crash, int signal, const Failure* last_failure) {
  const auto& [context, process, address, interrupted] = crash;
  const read::Ending& ending = process.ending();
  Finding finding{.rule = Rule::Crash,
                  .cause = signal == SIGABRT ? "the program aborted" : "no failed RDMA call accounts for it",
                  .evidence = {last_action_text(context, process)},
                  .values = {{"signal", base::signal_name(signal)}},
                  .symptom = "the process " + ended_text(process),
                  .follows_process = signal == SIGABRT ? &process : nullptr,  // Programs abort when they meet an error.
                  .act = ended_text(process)};
  if (const std::string_view name = null_parameter(interrupted, std::nullopt);
      !name.empty() && is_near_null(address) && interrupted->type->call_class != format::CallClass::Cm)
    finding.cause = fmt::format("{} was given a NULL {}, which no failed call had returned", interrupted->name(), name);
  if (ending.sender) {
    finding.cause = describe::sender_text(*ending.sender) + " sent the signal";
  } else if (const auto [failure, qp] = last_polled_failure(process); failure != nullptr) {
    finding.cause = fmt::format("it came right after a completion with {} was polled, {}",
                                status_text(failure->wc.status), context.when_and_where(process, failure->polled));
    finding.evidence = {
        "in a failed completion only wr_id, status, qp_num and vendor_err are defined; opcode, byte_len, imm_data, "
        "wc_flags and src_qp are not"};
    finding.symptom += " right after it polled that completion: " + finding.evidence.front();
    finding.fix = "test status before any other field of a completion, and find the request by its wr_id";
    finding.follows_process = &process;
    finding.follows_object = qp;
  } else if (signal == SIGABRT && last_failure != nullptr) {
    const Finding why = explain_failure(context, process, *last_failure);
    finding.cause = "it aborted right after " + symptom_and_reason(why);
    finding.fix = why.fix;
    finding.follows_object = last_failure;
  } else if (Verdict stale = last_input_was_stale(context, process)) {
    return *stale;
  }
  weigh_giving_up(context, process, finding);
  return finding;
}

Verdict explain_crash(const Crash& crash) {
  const auto& [context, process, address, interrupted] = crash;
  const read::Ending& ending = process.ending();
  const bool is_fault = ending.fault != 0;
  const int signal = is_fault ? ending.fault : ending.how == How::Signal ? ending.status : 0;
  const Suspect suspect = !address || is_near_null(address) ? find_suspect(process, address) : Suspect{};
  Verdict verdict;
  if (!suspect.fits && is_fault)
    verdict =
        first_verdict(std::array{crash_in_extended_api, crash_in_post, crash_on_destroyed, crash_in_unfit_call}, crash);
  if (!suspect.fits && !is_fault && signal == SIGABRT) verdict = crash_on_destroyed(crash);
  if (verdict) return verdict;
  // Where signals are not recorded, a crash leaves no ending, or the exit status that a shell would report for it.
  const bool vanished = (ending.how == How::Unknown && !process.info().records_signals) ||
                        (ending.how == How::Exit && ending.status == 128 + SIGSEGV);
  const Time last_call = std::max(process.last_action.at.time, process.lost_until[kCalls]);
  const bool ends_with_it = suspect.failure != nullptr && (suspect.fits || last_call <= suspect.failure->last_time);
  if (suspect.failure != nullptr &&
      (signal == SIGSEGV || (is_near_null(address) && !is_fault) || (vanished && ends_with_it)))
    return null_dereference(context, process, suspect, address);
  if (is_fault && is_near_null(address)) verdict = crash_on_id(crash);
  if (verdict || (!is_fault && signal != SIGABRT)) return verdict;
  return crash_by_input(crash, signal, ends_with_it ? suspect.failure : nullptr);
}

}  // namespace

void find_crash(const Context& context, const Process& process, Findings& findings) {
  const read::Ending& ending = process.ending();
  if (process.fate() == Fate::Running || process.fate() == Fate::Finished || !process.knows(kEnding)) return;
  Verdict verdict =
      explain_crash({context, process, ending.fault_address ? ending.fault_address : context.fault_address,
                     interrupted_call(process)});
  if (!verdict) return;
  if (verdict->symptom.empty()) verdict->symptom = "the process " + ended_text(process);
  place(process, findings.emplace_back(std::move(*verdict)));
}

}  // namespace rdmatrace::rules
