#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
std::string Context::where(const Process& process, Moment moment) const {
  return symbols::location_text(symbolizer.call_site(*process.trace, moment.site, moment.time));
}

std::string Context::when(Time time) const {
  return fmt::format("{:.3f} s", static_cast<double>(time - job.start()) / kSecond);
}

std::string Context::when_and_where(const Process& process, Moment moment) const {
  return "at " + when(moment.time) + (moment.site != 0 ? " in " + where(process, moment) : "");
}

std::string last_action_text(const Context& context, const Process& process) {
  const model::Action& last = process.last_action;
  if (last.call == nullptr) return process_text(process) + " made no call that the trace still has";
  return fmt::format("the last thing that {} did was {}{}{}, {}", process_text(process), last.call->name,
                     last.object != 0 ? " on " + object_name(last.object) : "",
                     last.wr_id ? fmt::format(" (wr_id {})", *last.wr_id) : "",
                     context.when_and_where(process, last.at));
}

Time stuck_after(const Process& process) {
  using How = read::Ending::How;
  const How how = process.ending().how;
  return how == How::Signal || how == How::Unknown ? kStuckAfterIfKilled : kStuckAfter;
}

std::vector<uint64_t> stack_in(const read::KeptValue& evidence) {
  std::vector<uint64_t> stack;
  evidence.get().each("stack", [&](const Value& frame) {
    if (stack.size() < format::kMaxFrames) stack.push_back(frame.number());
  });
  return stack;
}

}  // namespace rdmatrace::rules
