#include "viewer/views/report/excerpt.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "viewer/describe/values.hpp"
#include "viewer/describe/verb_arguments.hpp"
#include "viewer/read/stream.hpp"
#include "viewer/views/call_text.hpp"
#include "viewer/views/summary/names.hpp"

namespace rdmatrace::report {
namespace {

using model::Process;
using read::Event;

constexpr size_t kLongestText = 900;
constexpr size_t kLongestSite = 160;
constexpr size_t kActivitySteps = 240;

/// A process's calls, by their numbers in order of entry.
struct Survey {
  uint64_t count = 0;
  uint64_t before_focus = 0;
  std::vector<uint64_t> failures;  // The first so many, as are the next.
  std::vector<uint64_t> control;
};

/// What fails beneath a call that succeeds is a probe or a fallback, and would crowd out the real failures.
class FailureSpotter {
 public:
  /// Give it every call, in order of entry.
  bool is_failure(const Event& event) {
    const bool failed = event.unfinished || describe::reports_failure(event);
    if (event.depth != 0) return failed && failing_threads_.contains(event.tid);
    if (failed) {
      failing_threads_.insert(event.tid);
    } else {
      failing_threads_.erase(event.tid);
    }
    return failed;
  }

 private:
  std::set<uint32_t> failing_threads_;
};

std::string_view kind_of(const Event& event) {
  if (!event.completions.empty()) return "completion";
  if (!event.verb) return event.call->has(format::kFrequent) ? "wait" : "control";
  return event.requests.empty() ? "wait" : event.is_receive ? "receive" : "send";
}

std::set<uint64_t> choose(const Survey& survey, size_t quota) {
  std::set<uint64_t> chosen(survey.failures.begin(), survey.failures.end());
  chosen.insert(survey.control.begin(), survey.control.end());
  for (uint64_t i = 0; i < std::min<uint64_t>(quota / 16, survey.count); ++i) chosen.insert(survey.count - 1 - i);
  // Outwards from the failure, with three calls that led to it for each that followed.
  uint64_t low = survey.before_focus;
  uint64_t high = low;
  for (size_t step = 0; chosen.size() < quota && (low != 0 || high != survey.count); ++step)
    chosen.insert(low == 0 || (step % 4 == 1 && high != survey.count) ? high++ : --low);
  return chosen;
}

class Reader {
 public:
  Reader(const model::Job& job, Time until, const Focus& focus, symbols::Symbolizer& symbolizer,
         const std::function<void(uint64_t)>& progress)
      : since_(job.since()), until_(until), focus_(focus), symbolizer_(symbolizer), progress_(progress) {}

  void read(const Process& process, size_t quota) {
    const std::set<uint64_t> chosen = choose(survey(process, quota), quota);
    describe::QpOutlines qps;
    FailureSpotter spotter;
    auto wanted = chosen.begin();
    uint64_t number = 0;
    uint64_t skipped = 0;
    each_event(process, [&](const Event& event) {
      if (wanted == chosen.end()) return false;
      qps.learn(event);
      if (!is_listed(event)) return true;
      const bool is_failure = spotter.is_failure(event);
      if (number++ != *wanted) {
        ++skipped;
        return true;
      }
      excerpt.rows.push_back(row_of(process, event, qps, is_failure));
      excerpt.rows.back().skipped = std::exchange(skipped, 0);
      ++wanted;
      return true;
    });
  }

  Excerpt excerpt;

 private:
  [[nodiscard]] bool is_listed(const Event& event) const {
    return !event.call->is_fact() && event.start >= since_ && event.start <= until_;
  }

  template <class Visit>
  void each_event(const Process& process, const Visit& visit) {
    read::EventStream stream(*process.trace, read::Order::Entry);
    uint64_t reported = 0;
    for (const Event* event = stream.next(); event != nullptr && visit(*event); event = stream.next()) {
      if (stream.bytes_read() != reported) progress_(bytes_ + (reported = stream.bytes_read()));
    }
    bytes_ += stream.bytes_read();
  }

  Survey survey(const Process& process, size_t quota) {
    const Lane* lane = focus_.lane_of(process);
    const Time focus_time = focus_.time - (lane != nullptr ? lane->shift : 0);
    Activity activity;
    activity.from = process.trace->start();
    activity.step_ns = std::max<Time>(process.last_seen - activity.from, 0) / Time{kActivitySteps} + 1;
    activity.calls.resize(kActivitySteps);
    Survey survey;
    FailureSpotter spotter;
    each_event(process, [&](const Event& event) {
      if (!is_listed(event)) return true;
      const bool is_failure = spotter.is_failure(event);
      excerpt.failures += is_failure ? 1 : 0;
      if (is_failure && survey.failures.size() < (quota + 3) / 4) survey.failures.push_back(survey.count);
      if (survey.control.size() < quota / 4 && kind_of(event) == "control") survey.control.push_back(survey.count);
      ++survey.count;
      if (event.start <= focus_time) survey.before_focus = survey.count;
      ++activity.calls[std::clamp<Time>((event.start - activity.from) / activity.step_ns, 0, kActivitySteps - 1)];
      return true;
    });
    excerpt.recorded += survey.count;
    if (lane != nullptr) excerpt.activity[&process] = std::move(activity);
    return survey;
  }

  CallRow row_of(const Process& process, const Event& event, const describe::QpOutlines& qps, bool is_failure) {
    const read::Value args = describe::arguments_of(event, storage_);
    std::string text = "(" + describe::arguments_text(args) + (event.truncated ? ", ...)" : ")");
    // The result must survive the cut, however long the arguments.
    text = summary::clipped(std::move(text), kLongestText * 2 / 3);
    if (const std::string result = describe::result_text(event); !result.empty()) text += " = " + result;
    if (event.injected && event.completions.empty()) text += " (INJECTED)";
    text += describe::details_text(args);
    for (const read::Completion& wc : event.completions) {
      if (text.size() > kLongestText) break;
      text += " " + views::completion_text(event, wc, qps.of(*event.trace, wc.qp));
    }
    std::string site;
    if (event.depth == 0 && event.site != 0)
      site = symbols::location_text(symbolizer_.call_site(*event.trace, event.site, event.start));
    return {&process,
            event.start,
            event.has_duration() ? event.end - event.start : 0,
            event.tid,
            event.depth,
            kind_of(event),
            is_failure,
            event.unfinished,
            summary::clipped(event.call->name, kLongestSite),
            summary::clipped(std::move(text), kLongestText),
            summary::clipped(std::move(site), kLongestSite)};
  }

  Time since_;
  Time until_;
  const Focus& focus_;
  symbols::Symbolizer& symbolizer_;
  const std::function<void(uint64_t)>& progress_;
  uint64_t bytes_ = 0;
  describe::WireBuilder storage_;
};

}  // namespace

Excerpt excerpt_of(const model::Job& job, Time until, const Focus& focus, size_t most_rows,
                   symbols::Symbolizer& symbolizer, const std::function<void(uint64_t)>& progress) {
  Reader reader(job, until, focus, symbolizer, progress);
  const auto room = [&](size_t limit) { return limit - std::min(limit, reader.excerpt.rows.size()); };
  // Each takes its share of what those before it left.
  size_t others = job.processes().size() - focus.lanes.size();
  for (size_t lane = 0; lane < focus.lanes.size(); ++lane)
    reader.read(*focus.lanes[lane].process,
                room(others != 0 ? most_rows / 2 : most_rows) / (focus.lanes.size() - lane));
  for (const Process& process : job.processes()) {
    if (focus.lane_of(process) == nullptr) reader.read(process, room(most_rows) / others--);
  }
  auto& rows = reader.excerpt.rows;
  std::stable_sort(rows.begin(), rows.end(), [](const CallRow& a, const CallRow& b) { return a.time < b.time; });
  return std::move(reader.excerpt);
}

}  // namespace rdmatrace::report
