// What the stacks of a job that stands still say of the rank that the others wait for.
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {

Processes odd_waiters(const Context& context, const Standstill& standstill) {
  std::map<std::string, Processes> by_place;
  for (const Waiter& waiter : standstill.waiters) {
    const std::optional<stacks::Place>& place = context.position(*waiter.process).place;
    if (!place || !place->is_in_library) return {};
    // One collective may be called from several lines.
    by_place[place->call()].push_back(waiter.process);
  }
  if (by_place.size() != 2 || by_place.contains("")) return {};
  const auto [few, many] = std::minmax(by_place.begin()->second, by_place.rbegin()->second,
                                       [](const Processes& a, const Processes& b) { return a.size() < b.size(); });
  const bool most_are_in_collective =
      stacks::is_collective(context.position(*many.front()).place.value_or(stacks::Place{}).call());
  return most_are_in_collective && 2 * few.size() <= many.size() ? few : Processes{};
}

void explain_as_stopped(const Process& process, Finding& finding) {
  const bool runs = process.fate() == Fate::Running;
  finding.act = runs ? "is stopped" : "was stopped until the job was ended";
  finding.cause = fmt::format("the kernel gave the state of {} as stopped", process_text(process));
  finding.fix = "find who stopped it, with a signal or a debugger";
  if (runs) finding.fix += fmt::format("; `kill -CONT {}` on {} lets it go on", process.info().pid, host_text(process));
}

void explain_by_place(const Context& context, const Standstill& standstill, const Process& awaited, Finding& finding) {
  const std::optional<stacks::Place>& place = context.position(awaited).place;
  const std::string name = process_text(awaited);
  const char* is = awaited.fate() == Fate::Running ? "is" : "was";
  const std::string call = place ? place->call() : "";
  if (awaited.is_stopped()) {
    explain_as_stopped(awaited, finding);
  } else if (awaited.trace->has(format::kStub)) {
    finding.act = "never opened an RDMA device";
    finding.cause = fmt::format("the other ranks opened theirs, and cannot begin without {}", name);
    finding.fix =
        fmt::format("read the output of {}, and look on {} at what holds up its start", name, host_text(awaited));
  } else if (!place) {
    return;
  } else if (std::ranges::count(standstill.absent, &awaited) == 0) {
    finding.act = fmt::format("{} in {}, which the other ranks did not call", is, call);
    finding.cause = "a collective ends only when every rank has called it";
    finding.fix = "find why the program took another path in that rank";
  } else if (!place->is_in_library) {
    const bool is_blocked = awaited.stillness.has_slept || awaited.stillness.state != config::Activity::State::OnCpu;
    finding.act = call.empty() ? fmt::format("{} in the program's own code", is)
                               : fmt::format("{} {}in {}", is, is_blocked ? "blocked " : "", call);
    finding.cause = fmt::format("{} {} outside the communication library that the other ranks wait in", name, is);
    finding.fix = "look at that line of the program, and at what it waits for or loops on";
  }
}

}  // namespace rdmatrace::rules
