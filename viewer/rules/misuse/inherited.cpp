// Objects that are used by a forked child, or after the process has changed its user.
//
// The kernel accepts a command that is written to a device node only with the very credentials that opened it. A fork
// gives the child new ones, and so does any change of user, group or capabilities.
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/forks.hpp"

namespace rdmatrace::rules {
namespace {

bool is_refused_command(const FailedCall& failed) {
  return failed.error == EACCES && failed.syscall != nullptr && failed.syscall->is(CallId::sys_write);
}

/// Whether the object of the call, or its context, was made before the fork.
bool is_inherited(const FailedCall& failed) {
  if (!failed.process.trace->process().forked) return false;
  // librdmacm keeps the devices open that the parent had opened.
  if (failed.call.type->call_class == format::CallClass::Cm) return true;
  const model::LiveObject* context = find_in(failed.process.live, failed.context());
  return context == nullptr || context->maker == nullptr;
}

}  // namespace

Verdict used_after_fork(const Context& context, const FailedCall& failed) {
  if (!is_refused_command(failed) || !is_inherited(failed)) return std::nullopt;
  const std::string name = failed.call.object != 0 ? object_name(failed.call.object) : "device";
  Finding finding{.rule = Rule::UsedAfterFork,
                  .reason = "the child of a fork used its parent's " + name,
                  .cause =
                      "the process was forked after the device had been opened, and the kernel takes commands "
                      "only from the process that opened it",
                  .fix =
                      "fork or daemonize first, and open the device and make every object in the child; "
                      "ibv_fork_init protects only the parent"};
  if (const Qp* original = failed.failure.qp != nullptr ? inherited_from(context, *failed.failure.qp) : nullptr)
    finding.evidence.push_back(fmt::format("{} made it {}", process_text(*original->process),
                                           context.when_and_where(*original->process, original->life.made)));
  return finding;
}

Verdict user_changed(const Context& /*context*/, const FailedCall& failed) {
  if (!is_refused_command(failed)) return std::nullopt;
  const uint32_t first = failed.process.trace->process().uid;
  const Value now = failed.evidence("limits")["euid"];
  const bool is_other_user = now && now.number() != first;
  return Finding{
      .rule = Rule::UserChanged,
      .reason = fmt::format("the process changed its {} after it had opened the device",
                            is_other_user ? "user" : "user, groups or capabilities"),
      .cause = fmt::format(
          "the kernel takes commands only with the credentials that opened the device{}",
          is_other_user ? fmt::format("; the process began as user {}, and is now user {}", first, now.number()) : ""),
      .fix = "drop privileges first, and only then open the device or the rdma_cm channel",
      .likely = !is_other_user};
}

}  // namespace rdmatrace::rules
