#include "viewer/views/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "viewer/base/json.hpp"
#include "viewer/base/ranges.hpp"
#include "viewer/describe/blind_spots.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/views/call_json.hpp"

namespace rdmatrace::views {
namespace {

using rules::Finding;
using rules::Severity;
using symbols::Location;

constexpr size_t kIndent = 12;
constexpr size_t kFramesShown = 8;
constexpr size_t kProcessesNamed = 4;

struct Coverage {
  std::set<std::string> hosts;
  read::Time until = 0;
  read::Time whole_from = 0;  // All traffic after this is there.
  std::vector<int> missing_ranks;
  std::vector<std::string> blind_spots;
};

Coverage coverage_of(const model::Job& job) {
  Coverage coverage;
  std::vector<const read::Trace*> traces;
  size_t unjoined = 0;
  uint64_t left_out = 0;
  coverage.until = coverage.whole_from = job.start();
  for (const model::Process& process : job.processes()) {
    traces.push_back(process.trace);
    coverage.hosts.insert(process.trace->process().host);
    coverage.until =
        std::max({coverage.until, process.last_seen, process.sees_end ? process.ending().time.value_or(0) : 0});
    coverage.whole_from = std::max(coverage.whole_from, process.traffic_whole_from);
    unjoined += std::count_if(process.qps.begin(), process.qps.end(),
                              [](const auto& qp) { return qp->dest_qp_num && qp->peer == nullptr; });
    left_out += process.failures_left_out;
  }
  coverage.missing_ranks = job.missing_ranks();
  coverage.blind_spots = describe::blind_spots(traces, job.start());
  auto& spots = coverage.blind_spots;
  if (!coverage.missing_ranks.empty())
    spots.push_back(fmt::format("there is no trace of rank{} {}", coverage.missing_ranks.size() == 1 ? "" : "s",
                                base::ranges_text(coverage.missing_ranks)));
  if (unjoined != 0)
    spots.push_back(
        fmt::format("the other end of {} is in none of these traces", base::count_text(unjoined, "connected QP")));
  if (left_out != 0)
    spots.push_back(fmt::format("{} not looked at, since a process had too many different ones",
                                base::count_text(left_out, "failure") + (left_out == 1 ? " was" : " were")));
  return coverage;
}

std::optional<Location> location_of(const Finding& finding, symbols::Symbolizer& symbolizer) {
  if (finding.at.site == 0) return std::nullopt;
  return symbolizer.call_site(*finding.process->trace, finding.at.site, finding.at.time);
}

std::vector<Location> stack_of(const Finding& finding, symbols::Symbolizer& symbolizer) {
  std::vector<Location> frames;
  for (const uint64_t address : finding.stack) {
    for (Location& frame : symbolizer.locate(*finding.process->trace, address, finding.at.time)) {
      frames.push_back(std::move(frame));
      if (frames.back().function == "main") return frames;
    }
  }
  return frames;
}

class TextWriter {
 public:
  TextWriter(base::Terminal& out, symbols::Symbolizer& symbolizer) : out_(out), symbolizer_(symbolizer) {}

  void coverage(const model::Job& job) {
    const Coverage coverage = coverage_of(job);
    const auto& processes = job.processes();
    const std::string hosts = coverage.hosts.size() == 1 ? base::printable(*coverage.hosts.begin())
                                                         : base::count_text(coverage.hosts.size(), "host");
    out_.line(fmt::format("{} on {}, over {}", base::count_text(processes.size(), "process"), hosts,
                          base::duration_text(coverage.until - job.start())));
    for (const model::Process& process : processes) {
      if (processes.size() <= kProcessesNamed)
        out_.line(
            fmt::format("  {}: {}", describe::process_name(*process.trace), describe::ending_text(*process.trace)));
    }
    for (const std::string& spot : coverage.blind_spots)
      out_.line("  " + out_.paint(base::Style::Warning, "not seen:") + " " + fit(spot, kIndent));
  }

  void answer(const rules::Answer& saw) {
    out_.line();
    out_.line(out_.paint(base::Style::Accent, "you saw") + ": " + fit(saw.question, 2));
    out_.line("  " + fit(saw.answer, 2));
  }

  void finding(const Finding& finding) {
    const base::Style style = finding.severity == Severity::Error     ? base::Style::Error
                              : finding.severity == Severity::Warning ? base::Style::Warning
                                                                      : base::Style::Accent;
    const std::string label = fmt::format("{}[{}]", rules::name_of(finding.severity), finding.id());
    std::string marks = finding.likely ? " (likely)" : "";
    if (finding.injected) marks += " (injected)";
    // Wrapped with its label, which is painted afterwards.
    const std::string headline = fit(label + marks + ": " + finding.message, 2).substr(label.size());
    out_.line(out_.paint(style, label) +
              (finding.severity == Severity::Note ? headline : out_.paint(base::Style::Bold, headline)));
    const std::optional<Location> location = location_of(finding, symbolizer_);
    part("at", (location ? symbols::location_text(*location) + ", in " : "") +
                   describe::process_name(*finding.process->trace) +
                   (finding.count > 1 ? fmt::format("; {} times", finding.count) : ""));
    part("cause", finding.cause);
    for (const std::string& line : finding.evidence) part(&line == finding.evidence.data() ? "evidence" : "", line);
    if (finding.has(rules::kShowsStack)) stack(stack_of(finding, symbolizer_));
    part("fix", finding.fix);
  }

 private:
  /// Off a terminal a line stays whole, for grep.
  [[nodiscard]] std::string fit(const std::string& text, size_t indent) const {
    return out_.is_interactive() ? base::wrapped(text, indent, std::max(out_.width(), 60U)) : text;
  }

  void part(std::string_view label, const std::string& text) {
    if (!text.empty())
      out_.line("  " + out_.paint(base::Style::Faint, fmt::format("{:{}}", label, kIndent - 2)) + fit(text, kIndent));
  }

  void stack(const std::vector<Location>& frames) {
    for (size_t i = 0; i < std::min(frames.size(), kFramesShown); ++i)
      part(i == 0 ? "stack" : "", symbols::location_text(frames[i]));
  }

  base::Terminal& out_;
  symbols::Symbolizer& symbolizer_;
};

void write_identity(base::Json& json, const model::Process& process) {
  json.field("pid", process.trace->process().pid);
  json.field("host", process.trace->process().host);
  json.field("rank", process.rank());
}

void write_processes(base::Json& json, std::string_view key, const std::vector<const model::Process*>& processes) {
  json.key(key).array([&] {
    for (const model::Process* process : processes) json.object([&] { write_identity(json, *process); });
  });
}

void write_finding(base::Json& json, const model::Job& job, const Finding& finding, symbols::Symbolizer& symbolizer) {
  std::string evidence;
  for (const std::string& line : finding.evidence) evidence += (evidence.empty() ? "" : "; ") + line;
  json.field("rule", finding.id());
  json.field("severity", rules::name_of(finding.severity));
  json.field("likely", finding.likely);
  json.field("injected", finding.injected);
  json.field("message", finding.message);
  json.field("cause", finding.cause);
  json.field("evidence", evidence);
  json.field("fix", finding.fix);
  json.field("count", finding.count);
  write_identity(json, *finding.process);
  json.key("time").decimal(finding.at.time - job.start(), 9);
  json.field("qp_num", finding.qp != nullptr ? std::optional(finding.qp->qp_num) : std::nullopt);
  const std::optional<Location> location = location_of(finding, symbolizer);
  json.key("at");
  location ? write_location(json, *location) : json.null();
  json.key("stack").array([&] {
    for (const Location& frame : stack_of(finding, symbolizer)) write_location(json, frame);
  });
  if (finding.underlying) json.field("cause_rule", rules::info(*finding.underlying).id);
  json.key("values").object([&] {
    for (const rules::NamedValue& each : finding.values)
      std::visit([&](const auto& value) { json.field(each.name, value); }, each.value);
  });
  write_processes(json, "culprits", finding.culprits.value_or(rules::Processes{}));
  write_processes(json, "affected", finding.sufferers);
  write_processes(json, "likewise", finding.likewise);
}

void write_coverage(base::Json& json, const model::Job& job) {
  const Coverage coverage = coverage_of(job);
  json.key("processes").array([&] {
    for (const model::Process& process : job.processes()) {
      json.object([&] {
        write_identity(json, process);
        json.field("name", describe::process_name(*process.trace));
        json.field("ending", describe::ending_text(*process.trace));
      });
    }
  });
  json.key("seconds").decimal(coverage.until - job.start(), 9);
  json.key("traffic_whole_from").decimal(coverage.whole_from - job.start(), 9);
  json.key("missing_ranks").array([&] {
    for (const int rank : coverage.missing_ranks) json.value(rank);
  });
  json.key("blind_spots").array([&] {
    for (const std::string& spot : coverage.blind_spots) json.value(spot);
  });
}

}  // namespace

void write_diagnosis(base::Terminal& out, const model::Job& job, const rules::Diagnosis& diagnosis,
                     symbols::Symbolizer& symbolizer, bool errors_only) {
  TextWriter writer(out, symbolizer);
  if (!errors_only) writer.coverage(job);
  if (diagnosis.saw) writer.answer(*diagnosis.saw);
  if (!errors_only && (diagnosis.findings.empty() || diagnosis.findings.front().severity == Severity::Note)) {
    out.line();
    out.line(out.paint(base::Style::Good, "No error or warning in what was seen."));
  }
  for (const Finding& finding : diagnosis.findings) {
    if (errors_only && finding.severity != Severity::Error) break;
    out.line();
    writer.finding(finding);
  }
}

void write_diagnosis_json(base::Output& out, const model::Job& job, const rules::Diagnosis& diagnosis,
                          symbols::Symbolizer& symbolizer) {
  base::Json json(out);
  json.object([&] {
    json.key("coverage").object([&] { write_coverage(json, job); });
    if (const std::optional<rules::Answer>& saw = diagnosis.saw) {
      json.key("saw").object([&] {
        json.field("text", saw->question);
        json.field("value", saw->value);
        json.field("found", saw->found);
        json.field("is_cause", saw->is_cause);
        json.field("rule", saw->rule.empty() ? std::nullopt : std::optional(saw->rule));
        json.field("answer", saw->answer);
      });
    }
    json.key("findings").array([&] {
      for (const Finding& finding : diagnosis.findings)
        json.object([&] { write_finding(json, job, finding, symbolizer); });
    });
  });
}

}  // namespace rdmatrace::views
