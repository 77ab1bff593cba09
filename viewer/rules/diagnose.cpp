#include "viewer/rules/diagnose.hpp"

#include "viewer/rules/rules.hpp"
#include "viewer/rules/saw.hpp"

namespace rdmatrace::rules {

Diagnosis diagnose(const model::Job& job, symbols::Symbolizer& symbolizer, const std::optional<std::string>& saw) {
  const Context context = {job, symbolizer, saw ? fault_address_in(*saw) : std::nullopt};
  Diagnosis diagnosis;
  for (const Process& process : job.processes()) {
    for (const auto find :
         {find_crash, find_failed_calls, find_failed_completions, find_bad_events, find_stuck_calls}) {
      find(context, process, diagnosis.findings);
    }
  }
  // Waits come last: they pass over what the others have explained.
  for (const auto find : {find_lost_connections, find_dropped_datagrams, find_waits}) find(context, diagnosis.findings);
  fold(diagnosis.findings);
  if (saw) diagnosis.saw = answer(context, *saw, diagnosis.findings);
  return diagnosis;
}

}  // namespace rdmatrace::rules
