// Objects that are used after they were destroyed.
//
// The recorder forgets an object when it is destroyed, and takes its pointer for a new object if that comes again. The
// inline verbs do not get so far: they follow the freed object's pointer to its context, and crash there.
#include <algorithm>

#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/misuse/destroyed.hpp"

namespace rdmatrace::rules {
namespace {

constexpr size_t kStrangersKept = 256;
/// An inline verb reads its object within this many bytes of code before its call returns.
constexpr uint64_t kInlineVerbBytes = 64;

struct Destruction {
  ObjectId object;
  Moment at;
  uint32_t tid;
  const read::CallType* call;
};

/// Keeps the latest destruction of each kind of object, and the unknown objects that turned up after one.
class Destructions : public Check {
 public:
  void before_destroy(const Process& process, const read::Event& event) override {
    if (!process.live.contains(event.object)) return;
    latest_[{process.index, format::kind_of(event.object)}] = {
        event.object, {event.start, event.site}, event.tid, event.call};
  }

  void control_call(const Process& process, const read::Event& event) override {
    // The program's own call has the line that a nested destruction lacks.
    if (event.depth == 0 && event.is(CallId::rdma_destroy_qp)) {
      const auto qp = latest_.find({process.index, ObjectKind::Qp});
      if (qp != latest_.end() && qp->second.at.time >= event.start)
        qp->second = {qp->second.object, {event.start, event.site}, event.tid, event.call};
    }
    if (!event.is(CallId::fact_adopted) || process.trace->process().forked || strangers_.size() == kStrangersKept)
      return;
    if (const Destruction* before = latest(process, format::kind_of(event.object)))
      strangers_.try_emplace({process.index, event.object}, *before);
  }

  [[nodiscard]] const Destruction* latest(const Process& process, ObjectKind kind) const {
    const auto found = latest_.find({process.index, kind});
    return found != latest_.end() ? &found->second : nullptr;
  }

  /// If the making of `object` was not seen, the last destruction of its kind before it turned up.
  [[nodiscard]] const Destruction* before_stranger(const Process& process, ObjectId object) const {
    const auto found = strangers_.find({process.index, object});
    return found != strangers_.end() ? &found->second : nullptr;
  }

 private:
  std::map<std::pair<size_t, ObjectKind>, Destruction> latest_;
  std::map<std::pair<size_t, ObjectId>, Destruction> strangers_;
};

Finding used(const Context& context, const Process& process, std::string_view call, uint32_t tid,
             const Destruction& destruction) {
  const std::string name = object_name(destruction.object);
  const bool is_other_thread = tid != 0 && tid != destruction.tid;
  return {.rule = Rule::UsedAfterDestroy,
          .reason = fmt::format("{} was given {}, which {} had destroyed", call, name,
                                is_other_thread ? "another thread" : "the process"),
          .cause = fmt::format("thread {} destroyed {} with {} {}, and that freed its memory", destruction.tid, name,
                               destruction.call->name, context.when_and_where(process, destruction.at)),
          .fix = is_other_thread ? fmt::format("stop every thread that uses {} before destroying it", name)
                 : destruction.call->id == CallId::ibv_destroy_qp && !process.ids.empty()
                     ? fmt::format("destroy an id's QP with rdma_destroy_qp, and clear any other pointer to {}", name)
                     : fmt::format("clear the pointer to {} when it is destroyed", name),
          .likely = true};
}

Verdict given_stranger(const Context& context, const Process& process, const Call& call) {
  const auto& destructions = context.check<Destructions>();
  Verdict verdict;
  const auto look_at = [&](const Value& value) {
    const Destruction* destruction = destructions.before_stranger(process, value.handle());
    if (verdict || destruction == nullptr) return;
    // A freed QP keeps its number, which tells it from one that was made unseen.
    const Qp* stranger = process.qp(value.handle());
    const Qp* dead = process.qp(destruction->object);
    const bool is_same = stranger != nullptr && dead != nullptr && stranger->qp_num == dead->qp_num;
    if (!is_same && process.trace->succeeded_with(format::kHidesObject) != nullptr) return;
    verdict = used(context, process, call.name(), call.tid, *destruction);
    verdict->likely = !is_same;
    verdict->evidence.push_back(fmt::format("no live object had the address that it was given; the trace calls it {}",
                                            object_name(value.handle())));
  };
  call.args.get().each(look_at);
  call.args.get().first_struct().each(look_at);
  return verdict;
}

/// The inline verb that the process crashed in, and the kind of object that it takes.
std::optional<std::pair<std::string, ObjectKind>> inline_verb_of(const Context& context, const Process& process) {
  constexpr std::pair<std::string_view, ObjectKind> kVerbs[] = {
      {"ibv_post_send", ObjectKind::Qp},      {"ibv_post_recv", ObjectKind::Qp}, {"ibv_wr_start", ObjectKind::Qp},
      {"ibv_post_srq_recv", ObjectKind::Srq}, {"ibv_poll_cq", ObjectKind::Cq},   {"ibv_start_poll", ObjectKind::Cq},
      {"ibv_req_notify_cq", ObjectKind::Cq}};
  const std::vector<uint64_t>& stack = process.ending().stack;
  // The fault is in the verb itself, or at the address that it jumped to.
  for (size_t depth = 0; depth < std::min<size_t>(stack.size(), 2); ++depth) {
    const uint64_t frame = stack[depth] + (depth == 0 ? 1 : 0);
    const std::string function = context.symbolizer.locate(*process.trace, frame).front().function;
    for (const auto& [verb, kind] : kVerbs) {
      if (function == verb) return std::pair(function, kind);
    }
    // With no debugging information, the place of a destroyed QP's last post tells as much.
    for (const auto& qp : process.qps) {
      if (qp->life.ended && qp->sends.last_post.site - frame < kInlineVerbBytes)
        return std::pair("ibv_post_send", ObjectKind::Qp);
    }
    if (process.trace->module_at(frame) != nullptr) break;
  }
  return std::nullopt;
}

}  // namespace

std::unique_ptr<Check> destructions() { return std::make_unique<Destructions>(); }

Verdict used_after_destroy(const Context& context, const FailedCall& failed) {
  for (const model::Operand& operand : failed.failure.operands) {
    const model::Device* device = failed.process.device(operand.object.context);
    if (device == nullptr || !device->closed || device->closed->time > failed.failure.call.at.time) continue;
    return Finding{.rule = Rule::UsedAfterDestroy,
                   .reason = fmt::format("the context of {} had been closed", object_name(operand.id)),
                   .cause = fmt::format("{} was closed {}, and the kernel then destroyed all its objects",
                                        context_text(failed.process, operand.object.context),
                                        context.when_and_where(failed.process, *device->closed)),
                   .fix = "close the device last"};
  }
  return given_stranger(context, failed.process, failed.failure.call);
}

Verdict last_input_was_stale(const Context& context, const Process& process) {
  const model::Action& last = process.last_action;
  const Qp* qp = completed_last(process);
  if (qp == nullptr || !qp->life.ended_before(last.at.time) || qp->ended_by_reset) return std::nullopt;
  return Finding{.rule = Rule::UsedAfterDestroy,
                 .reason = fmt::format("it had just polled a completion of {}, which it had destroyed", qp_text(*qp)),
                 .cause = fmt::format("the QP was destroyed {}, and its completion was still in {} {}",
                                      context.when_and_where(process, qp->life.ended.value_or(Moment{})),
                                      object_name(last.object), context.when_and_where(process, last.at)),
                 .fix = fmt::format("move the QP to the error state{}, and poll its CQs empty before destroying it",
                                    qp->srq != 0 ? ", wait for IBV_EVENT_QP_LAST_WQE_REACHED" : ""),
                 .likely = true};
}

Verdict crash_on_destroyed(const Context& context, const Process& process, const Call* interrupted) {
  // The object may be reached through another, as an id's QP is.
  for (const Call& call : process.unfinished) {
    const bool is_same_thread = interrupted != nullptr && call.tid == interrupted->tid;
    if (Verdict verdict = is_same_thread ? given_stranger(context, process, call) : std::nullopt) return verdict;
  }
  if (interrupted != nullptr) return std::nullopt;
  const auto verb = inline_verb_of(context, process);
  const Destruction* destruction = verb ? context.check<Destructions>().latest(process, verb->second) : nullptr;
  if (destruction == nullptr) return std::nullopt;
  const bool was_last =
      process.last_action.object == destruction->object || destruction->at.time >= process.last_progress;
  if (!was_last && destruction->at.time + kUsedSoonAfterDestroy < process.ending().time) return std::nullopt;
  Finding finding = used(context, process, verb->first, process.ending().tid, *destruction);
  finding.evidence.push_back(fmt::format("the crash is inside {}, before the provider was reached", verb->first));
  return finding;
}

}  // namespace rdmatrace::rules
