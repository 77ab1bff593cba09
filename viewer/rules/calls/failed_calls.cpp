// Turns each failed call into a finding: asks the rules for its cause, and says what is wrong with its error.
#include <utility>

#include "viewer/rules/calls/failed_call.hpp"

namespace rdmatrace::rules {
namespace {

using format::Convention;
using glossary::Topic;
using model::Failure;

constexpr Verdict (*kRules[])(const Context&, const FailedCall&) = {
#define CALL(function, text) function,
#include "viewer/rules/engine/requirements.def"
};

constexpr Verdict (*kRequirements[])(const Context&, const FailedCall&) = {
#define STATE(function, text) function,
#include "viewer/rules/engine/requirements.def"
};

std::string event_text(const model::CmEvent& event) {
  return fmt::format("{} with status {}", describe::constant_name(api::kCmEventType, event.type), event.status);
}

std::string innermost_text(const FailedCall& failed) {
  const Call& call = failed.syscall != nullptr ? *failed.syscall : failed.call;
  if (const Value path = call.args["path"])
    return fmt::format("{}({}) failed with {}", call.name(), describe::value_text(path), error_text(failed.error));
  if (!call.failed) return call.name() + " returned an empty list";
  const std::string inside =
      &call != &failed.call && &failed.call != &failed.failure.call ? " in " + failed.call.name() : "";
  return fmt::format("{}{} failed with {}", call.name(), inside, error_text(failed.error));
}

std::string origin_text(const Context& context, const Process& process,
                        const std::optional<model::ErrnoOrigin>& origin) {
  if (!origin) return "left by something before it that was no RDMA call";
  const std::string place = context.when_and_where(process, origin->at);
  if (origin->call_failed) return fmt::format("left by the {} that failed {}", origin->call->name, place);
  return fmt::format("left by a harmless {} inside {}, which succeeded {}",
                     origin->nested != nullptr ? origin->nested->name + " probe" : "probe", origin->call->name, place);
}

bool is_mislabelled(const FailedCall& failed) {
  const Call& outer = failed.failure.call;
  const bool has_inner = failed.syscall != nullptr || &failed.call != &outer;
  if (!has_inner || failed.error == 0) return false;
  return outer.failed ? failed.error != outer.error && outer.error != 0 && !failed.errno_is_unset
                      : failed.failure.event.has_value();
}

/// Makes it a finding about how the error showed. Its own reason stays if it has found one.
void recast(Rule rule, std::string cause, std::string reason, Finding& finding) {
  finding.symptom_misleads = finding.rule != Rule::Unexplained;
  if (finding.symptom_misleads) finding.underlying = finding.rule;
  if (!finding.symptom_misleads) finding.reason = std::move(reason);
  finding.evidence.insert(finding.evidence.begin(), std::exchange(finding.cause, std::move(cause)));
  finding.rule = rule;
}

void relabel(const FailedCall& failed, Finding& finding) {
  const Call& outer = failed.failure.call;
  const std::optional<model::CmEvent>& event = failed.failure.event;
  const std::string reported = outer.failed ? error_text(outer.error) : event_text(event.value_or(model::CmEvent{}));
  const std::string how =
      event && outer.failed
          ? fmt::format("librdmacm made that {}, and read the status as the errno {}", event_text(*event), reported)
          : fmt::format("{} replaced that with {}", outer.name(), reported);
  recast(Rule::ErrnoMislabelled, fmt::format("{}; {}", innermost_text(failed), how),
         "the real error was " + printed_error_text(failed.error), finding);
  finding.symptom = fmt::format("{} reported {}", outer.name(), reported);
  finding.symptom_misleads = true;
}

/// How the call broke its own convention, if it did.
std::optional<std::string> breach_of(const Context& context, const FailedCall& failed) {
  const Call& call = failed.failure.call;
  const std::optional<model::CmEvent>& event = failed.failure.event;
  if (!call.failed) return std::nullopt;
  if (event && event->type != RDMA_CM_EVENT_REJECTED && event->status == call.error && call.error != 0) {
    return fmt::format("{} is no real errno: librdmacm stored the status of {} in errno", error_text(call.error),
                       event_text(*event));
  }
  if (event && event->status == -1)
    return fmt::format(
        "{} is no real errno: it is the status of {}, which only says that a step inside librdmacm failed",
        error_text(call.error), event_text(*event));
  if (failed.errno_is_unset) {
    return fmt::format("it returned {} without setting errno, which {}",
                       call.type->convention == Convention::Null ? "NULL" : "-1",
                       call.errno_after == 0 ? "was 0"
                                             : fmt::format("still held {}, {}", printed_error_text(call.errno_after),
                                                           origin_text(context, failed.process, failed.failure.stale)));
  }
  if (call.errno_after < 0 && call.errno_after != call.errno_before)
    return fmt::format("it set errno to the negative value {}, which stands for {}", call.errno_after,
                       error_text(call.error));
  if (call.type->convention != Convention::Errno) return std::nullopt;
  if (call.result == 0) return "it returned 0 although it set bad_wr: the requests from there on were not posted";
  if (call.result < 0)
    return fmt::format("it returned {} where a positive errno value is documented; that stands for {}", call.result,
                       error_text(call.error));
  return std::nullopt;
}

std::optional<std::string> staleness_of(const Context& context, const FailedCall& failed) {
  const Call& call = failed.failure.call;
  if (!call.failed || call.type->convention != Convention::Errno || call.errno_after == call.error ||
      call.errno_after != call.errno_before)
    return std::nullopt;
  return fmt::format("{} returns its error and leaves errno alone, so perror prints {}{}", call.name(),
                     printed_error_text(call.errno_after),
                     call.errno_after != 0 ? ", " + origin_text(context, failed.process, failed.failure.stale) : "");
}

/// What is known of the objects that the call names, and how it differs from the calls on its line that worked.
void add_circumstances(const Context& context, const FailedCall& failed, Finding& finding) {
  const Failure& failure = failed.failure;
  for (const model::Operand& operand : failure.operands) {
    std::string text = history_text(context, failed.process, operand);
    if (failure.qp != nullptr && failure.qp->id == operand.id && !failure.qp->is_opaque)
      text +=
          fmt::format("; it is of type {}, and was in {}", type_text(failure.qp->type), state_text(failure.qp_state));
    if (failure.id && failure.id->id == operand.id)
      text += fmt::format("; it {}, since {}", state_text(failure.id->state),
                          context.time_and_place(failed.process, failure.id->state_set));
    finding.evidence.push_back(std::move(text));
  }
  const model::Precedents& earlier = failure.precedents;
  if (earlier.count == 0) return;
  const std::array instances = {stats::features_of(earlier.first_args.get()),
                                stats::features_of(earlier.last_args.get()),
                                stats::features_of(failure.call.args.get())};
  const std::string others =
      earlier.count == 1 ? "the call from this line that worked"
                         : fmt::format("the first and the last of {} calls from this line that worked", earlier.count);
  for (std::string& line : differences(instances, others)) finding.evidence.push_back(std::move(line));
}

/// A limit may be too low, or the line that reached it may never give back what it makes.
void add_hoard(const Failure& failure, Finding& finding) {
  const ObjectKind kind = failure.call.type->returns();
  const uint64_t made = failure.precedents.count;
  const bool is_limit = finding.rule == Rule::MemlockLimit || finding.rule == Rule::DescriptorLimit ||
                        (finding.rule == Rule::LimitExceeded && failure.call.error == ENOMEM);
  if (!is_limit || kind == ObjectKind::None || made < kObjectsThatShowAHoard || failure.live_count(kind) < made) return;
  finding.cause += fmt::format("; this line had made {} before, and as many were still alive", made);
  finding.fix =
      "if they are no longer needed, that is a leak: free each after its use; otherwise " + as_clause(finding.fix);
}

Finding unexplained(const Context& context, const FailedCall& failed) {
  Finding finding{.rule = Rule::Unexplained, .reason = "no requirement that rdmatrace checks is broken"};
  const Call& outer = failed.failure.call;
  finding.cause = failed.syscall != nullptr ? "the kernel refused it: " + innermost_text(failed)
                  : &failed.call != &outer  ? innermost_text(failed)
                                            : "the library or its provider refused it without a failing system call";
  if (failed.failure.event) finding.cause = "the connection manager reported " + event_text(*failed.failure.event);
  if (outer.injected) finding.reason = finding.cause = "the failure was injected";
  if (!failed.failure.event) finding.culprits = Processes{&failed.process};
  const std::optional<model::Refusal>& refusal = failed.failure.refusal;
  finding.evidence.push_back(refusal && refusal->work ? fmt::format("it refused {} on {}", work_text(*refusal->work),
                                                                    object_name(outer.object))
                                                      : call_text(outer));
  if (&failed.call != &outer) finding.evidence.push_back("beneath it, " + call_text(failed.call));
  if (!outer.injected) add_circumstances(context, failed, finding);
  const glossary::Term* term = glossary::find(Topic::Errno, failed.error);
  finding.fix =
      fmt::format("check the arguments against {}(3), and look in the kernel's log (dmesg)", failed.call.name());
  if (term != nullptr) finding.fix += fmt::format("; `rdmatrace explain {}` lists its usual causes", term->name);
  return finding;
}

void add_seen_values(const Context& context, const FailedCall& failed, bool is_true_label, Finding& finding) {
  const Call& call = failed.failure.call;
  const std::string place = context.when_and_where(failed.process, call.at);
  if (call.failed && call.error != 0 && !failed.errno_is_unset) {
    finding.seen_values.push_back(
        {Topic::Errno, call.error,
         fmt::format("{} gave it {}{}", call.name(), place, is_true_label ? "" : ", as a wrong label"), is_true_label});
  }
  if (call.failed && call.errno_after > 0 && (call.errno_after != call.error || failed.errno_is_unset)) {
    finding.seen_values.push_back({Topic::Errno, call.errno_after,
                                   fmt::format("errno held it when {} {} {}, but it was {}", call.name(),
                                               failed.errno_is_unset ? "failed" : "returned " + error_text(call.error),
                                               place, origin_text(context, failed.process, failed.failure.stale)),
                                   false});
  }
  if (failed.error != 0 && failed.error != call.error)
    finding.seen_values.push_back({Topic::Errno, failed.error,
                                   fmt::format("{}, beneath {} {}", innermost_text(failed), call.name(), place), true});
  if (const std::optional<model::CmEvent>& event = failed.failure.event) {
    const std::string origin = fmt::format("{} got {} {}", call.name(), event_text(*event), place);
    finding.seen_values.push_back({Topic::CmEvent, event->type, origin, true});
    if (event->status > 0) finding.seen_values.push_back({Topic::RejectReason, event->status, origin, true});
  }
}

}  // namespace

std::string symptom_text(const FailedCall& failed) {
  const Call& call = failed.failure.call;
  if (failed.failure.drops_request)
    return "librdmacm turned a client away without telling the program, since " + innermost_text(failed);
  if (!call.failed)
    return call.name() +
           (failed.failure.event ? " gave " + event_text(*failed.failure.event) : " returned an empty list");
  const Value command = call.args["command"];
  const std::string name = command ? fmt::format("{} of {}", call.name(), describe::value_text(command)) : call.name();
  return name + " failed" + (call.error != 0 && !failed.errno_is_unset ? " with " + error_text(call.error) : "");
}

Verdict broken_requirement(const Context& context, const Process& process, const Call& call) {
  Failure failure;
  failure.call = call;
  failure.operands = process.operands(call.args.get());
  if (const model::CmId* id = find_in(process.ids, call.object)) failure.id = *id;
  failure.qp = process.qp(call.object);
  if (failure.qp != nullptr) failure.groups = failure.qp->groups;
  return first_verdict(kRequirements, context, FailedCall{process, failure, call, nullptr, 0, false});
}

Finding explain_failure(const Context& context, const Process& process, const Failure& failure) {
  const FailedCall failed = trace_inwards(process, failure);
  Verdict verdict =
      failure.call.injected || failed.call.injected ? std::nullopt : first_verdict(kRules, context, failed);
  Finding finding = verdict ? *verdict : unexplained(context, failed);
  // What the peer's end made librdmacm report is beside the point.
  const std::optional<std::string> breach = finding.has(kIsEnding) ? std::nullopt : breach_of(context, failed);
  const std::optional<std::string> stale = staleness_of(context, failed);
  const bool mislabelled = !finding.has(kIsEnding) && is_mislabelled(failed);
  add_hoard(failure, finding);
  finding.symptom = symptom_text(failed);
  if (mislabelled) {
    relabel(failed, finding);
  } else if (breach && (!verdict || failure.event)) {
    recast(Rule::ErrnoConvention, *breach, "it broke its own convention for errors", finding);
  } else if (stale && !verdict && !failure.call.injected) {
    recast(Rule::ErrnoStale, *stale, "", finding);
    finding.symptom =
        fmt::format("{} returned {}, while errno held {}", failure.call.name(), printed_error_text(failure.call.error),
                    failure.call.errno_after != 0 ? "an older " + error_text(failure.call.errno_after) : "0");
    finding.fix = "print strerror of the returned value, not of errno; then " + finding.fix;
  } else if (breach) {
    finding.evidence.push_back(*breach);
  }
  if (stale && finding.rule != Rule::ErrnoStale) finding.evidence.push_back(*stale);

  finding.process = &process;
  finding.at = failure.call.at;
  finding.noticed = failure.call.end;
  finding.repeated = failure.last_time;
  finding.stack = stack_in(failure.call.evidence);
  finding.count = failure.count;
  finding.values.emplace_back("call", failure.call.name());
  if (failed.error != 0) finding.values.emplace_back("error", error_text(failed.error));
  finding.injected = failure.call.injected || failed.call.injected;
  if (finding.links.empty() && !finding.has(kIsEnding)) finding.subject = &failure;
  finding.connections = failure.connections;
  // Of the requests that awaited an answer, it hit those that came to nothing.
  const auto has_opened = [](const model::Connection* each) { return each->opened.has_value(); };
  if (!std::ranges::all_of(finding.connections, has_opened)) std::erase_if(finding.connections, has_opened);
  if (finding.qp == nullptr) finding.qp = failure.qp;
  add_seen_values(context, failed, !mislabelled && !(breach && failure.event), finding);
  return finding;
}

}  // namespace rdmatrace::rules
