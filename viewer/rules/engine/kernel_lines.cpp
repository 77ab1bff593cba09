#include "viewer/rules/engine/kernel_lines.hpp"

#include <algorithm>

#include "viewer/read/kernel_log.hpp"

namespace rdmatrace::rules {
namespace {

using read::KernelLine;

constexpr size_t kLinesShown = 4;

void add_lines_of(const Context& context, const Process& process, Time noticed, Finding& finding) {
  std::vector<KernelLine> lines = read::attached_kernel_lines(*process.trace);
  std::erase_if(lines, [&](const KernelLine& line) {
    return line.time < noticed - kKernelLineBefore || line.time > noticed + kKernelLineAfter;
  });
  std::stable_sort(lines.begin(), lines.end(), [&](const KernelLine& a, const KernelLine& b) {
    return std::abs(a.time - noticed) < std::abs(b.time - noticed);
  });
  std::set<std::string> seen;
  std::erase_if(lines,
                [&](const KernelLine& line) { return seen.size() == kLinesShown || !seen.insert(line.text).second; });
  std::stable_sort(lines.begin(), lines.end(),
                   [](const KernelLine& a, const KernelLine& b) { return a.time < b.time; });
  for (const KernelLine& line : lines) {
    finding.evidence.push_back(
        fmt::format("the kernel of {} logged {}: {}", base::printable(process.trace->process().host),
                    line.time < context.job.start() ? "before the first call" : "at " + context.when(line.time),
                    base::printable(line.text)));
  }
}

}  // namespace

void add_kernel_lines(const Context& context, Finding& finding) {
  if (finding.severity == Severity::Note && !finding.has(kTellsVerdict)) return;
  const Process& process = *finding.process;
  const Time noticed = finding.noticed != 0 ? finding.noticed : process.ending().time.value_or(process.last_seen);
  add_lines_of(context, process, noticed, finding);
  const Process* culprit = finding.culprits && !finding.culprits->empty() ? finding.culprits->front() : nullptr;
  if (culprit == nullptr || model::share_a_clock(*culprit, process)) return;
  const Time skew = context.job.common_time(process, noticed) - context.job.common_time(*culprit, noticed);
  add_lines_of(context, *culprit, noticed + skew, finding);
}

}  // namespace rdmatrace::rules
