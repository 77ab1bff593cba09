// Answers one line. The ways to account for it are tried from the surest to the least sure.
#include "viewer/rules/saw/saw.hpp"

#include <rdma/rdma_cma.h>

#include <algorithm>

#include "viewer/glossary/providers.hpp"
#include "viewer/rules/saw/actions.hpp"

namespace rdmatrace::rules::saw {
namespace {

using glossary::Topic;

/// A message this long after a failure may still be about it: libraries clean up or retry before they report.
constexpr Time kReportDelay = 5 * kSecond;

std::string value_text(Topic topic, int number) {
  if (topic == Topic::Errno) return error_text(number);
  if (topic == Topic::RejectReason) return fmt::format("reject reason {}", number);
  const glossary::Term* term = glossary::find(topic, number);
  return term != nullptr ? std::string(term->name) : std::to_string(number);
}

bool is_problem(const Finding* finding) { return finding != nullptr && finding->severity != Severity::Note; }

bool is_culprit(const Process& process, const Finding& finding) {
  return finding.culprits && is_among(process, *finding.culprits);
}

std::string finding_text(const Finding& finding) {
  return fmt::format("[{}]: {}{}{}.", finding.id(), finding.message,
                     finding.cause.empty() || !finding.act.empty() ? "" : " (" + finding.cause + ")",
                     finding.likely ? "; this is likely, not proven" : "");
}

bool has_vendor_err(const Finding& finding, uint64_t vendor_err) {
  return std::any_of(finding.values.begin(), finding.values.end(), [&](const NamedValue& each) {
    const auto* number = std::get_if<uint64_t>(&each.value);
    return each.name == "vendor_err" && number != nullptr && *number == vendor_err;
  });
}

/// How well a symptom fits a line.
struct Fit {
  const Symptom* symptom = nullptr;
  const Sighting* sighting = nullptr;  // The value that the line has, if it has one of the symptom's.
  bool has_call = false;
  bool has_qp = false;
  bool has_vendor_err = false;
  size_t weight = 0;

  [[nodiscard]] auto rank() const {
    const bool has_value = weight != 0;
    return std::tuple(has_value && has_call, weight > 1 || has_call, has_qp, has_vendor_err, is_problem(symptom->root),
                      has_call, weight, sighting != nullptr && sighting->is_cause && !symptom->is_consequence);
  }
};

class Answerer {
 public:
  Answerer(const Context& context, const Symptoms& symptoms, const Findings& findings, const Line& line)
      : context_(context),
        symptoms_(symptoms),
        findings_(findings),
        clues_(line.clues),
        named_(symptoms.named_by(line.clues)),
        candidates_(named_.empty() ? symptoms.all_processes() : named_) {
    answer_.question = line.text;
    answer_.line = line.number;
    answer_.count = line.count;
    if (named_.size() == 1) answer_.process = named_.front();
    if (!clues_.meanings.empty()) {
      const Meaning& first = clues_.meanings.front();
      answer_.value = first.topic ? value_text(*first.topic, first.number) : std::to_string(first.number);
    }
  }

  Reply reply() && {
    if (clues_.wording != nullptr && !clues_.wording->meaning.empty()) say(std::string(clues_.wording->meaning));
    // A launcher gives the host's pid, which a process in a container does not know. Its rank is the same everywhere.
    const bool is_untraced = named_.empty() && (clues_.rank || clues_.pid);
    if (is_untraced) {
      say(clues_.rank ? fmt::format("Rank {} is not among these traces.", *clues_.rank)
                      : fmt::format("Pid {} is not among these traces.", clues_.pid.value_or(0)));
      answer_.likely = true;
    }
    const bool is_of_missing_rank = is_untraced && clues_.rank && candidates_.front()->rank();
    answer_.found =
        !is_of_missing_rank && (from_ending() || from_symptom() || from_src_qp() || from_misprint() ||
                                from_disconnect() || from_counts() || from_errno() || from_nearby_failure());
    if (!answer_.found) {
      say_that_nothing_matches(is_of_missing_rank);
      answer_.likely = false;
    }
    if (clues_.vendor_err && (!clues_.is_bare_number || matched_vendor_err_)) say_vendor_err(*clues_.vendor_err);
    if (!is_problem(finding_) && !has_verdict_) say_verdict();
    if (finding_ != nullptr) answer_.rule = finding_->id();
    return {std::move(answer_), finding_};
  }

 private:
  void say(const std::string& sentence) { answer_.answer += (answer_.answer.empty() ? "" : " ") + sentence; }

  void say_vendor_err(uint32_t value) {
    const Process& process = answer_.process != nullptr ? *answer_.process : *candidates_.front();
    std::string text;
    for (auto device = process.devices.begin(); device != process.devices.end() && text.empty(); ++device)
      text = process.provider(device->first).vendor_error_text(value);
    say(text.empty()
            ? fmt::format("No meaning is known for vendor_err {} on that device.", glossary::vendor_err_text(value))
            : fmt::format("As for its number: {}.", text));
  }

  void say_verdict() {
    if (findings_.empty() || !is_problem(&findings_.front())) {
      const auto note = std::find_if(findings_.begin(), findings_.end(),
                                     [](const Finding& finding) { return finding.has(kTellsVerdict); });
      return say(note == findings_.end() ? "The traces show no error or warning."
                                         : fmt::format("The traces show no error or warning: {}.", note->message));
    }
    // Without its symptom, which could be taken for the origin of the line.
    const Finding& first = findings_.front();
    const bool has_culprit = first.culprits && !first.culprits->empty() && symptoms_.all_processes().size() > 1;
    say(fmt::format("The verdict is [{}]: {}{}.", first.id(),
                    first.act.empty() && !first.reason.empty() ? first.reason : first.message,
                    has_culprit && first.act.empty() ? ", caused by " + processes_text(*first.culprits) : ""));
  }

  /// Says what part the line has in `finding`.
  void relate(const Finding& finding, bool is_cause, bool is_consequence) {
    finding_ = &finding;
    if (finding.severity == Severity::Note) {
      has_verdict_ = finding.has(kTellsVerdict) && !is_problem(&findings_.front());
      const std::string& message = finding.message.empty() ? finding.symptom + finding.reason : finding.message;
      return say(fmt::format("{}: {}.", finding.has(kTellsVerdict) ? "The traces show no RDMA error" : "It did no harm",
                             message));
    }
    answer_.is_cause = is_cause;
    const std::string_view surely = answer_.likely ? "most likely " : "";
    say(is_cause         ? fmt::format("It is {}the real error. The finding is", surely)
        : is_consequence ? fmt::format("The line is {}a consequence. The cause is", surely)
                         : "It is not the cause. The cause is");
    say(finding_text(finding));
  }

  /// A launcher's or a signal handler's line about the end of a process.
  bool from_ending() {
    if (!clues_.is_about_ending) return false;
    const auto has_signal = [&](const Process& process) {
      const read::Ending& ending = process.ending();
      return ending.status == clues_.signal + (ending.how == read::Ending::How::Signal ? 0 : 128);
    };
    const auto rank = [&](const Process* process) {
      const Finding* finding = symptoms_.involving(*process);
      const bool crashed = finding != nullptr && finding->has(kIsCrash) && finding->process == process;
      return std::tuple(clues_.signal != 0 && has_signal(*process), crashed,
                        process->ending().how == read::Ending::How::Unknown,
                        finding != nullptr && is_culprit(*process, *finding), process->ended_badly());
    };
    const Process& process = **std::max_element(candidates_.begin(), candidates_.end(),
                                                [&](const Process* a, const Process* b) { return rank(a) < rank(b); });
    if (clues_.signal != 0) answer_.value = base::signal_name(clues_.signal);
    const Finding* finding = symptoms_.involving(process);
    const bool is_unrecorded = process.ending().how == read::Ending::How::Unknown;
    const bool crashed = finding != nullptr && finding->has(kIsCrash) && finding->process == &process;
    const bool fits =
        clues_.signal == 0 ? process.ended_badly() || is_unrecorded : has_signal(process) || is_unrecorded || crashed;
    if (!fits && named_.size() != 1) return false;
    answer_.process = &process;
    answer_.likely = answer_.likely || !fits || (is_unrecorded && candidates_.size() > 1);
    say(fmt::format("In the trace, {} {}.", process_text(process),
                    process.trace->is_running() ? "is still running" : ended_text(process)));
    if (finding == nullptr) return fits;
    // A crash that is more than vague has a cause before it, such as the call that returned NULL.
    const bool is_about_its_end = finding->has(kIsEnding) || (finding->has(kIsCrash) && finding->has(kVague));
    relate(*finding, is_about_its_end && (is_culprit(process, *finding) || crashed), true);
    return true;
  }

  [[nodiscard]] std::optional<Fit> fit_of(const Symptom& symptom) const {
    Fit fit = {&symptom};
    const std::vector<Sighting>& sightings = symptom.own->sightings;
    const auto sighting_that = [&](const auto& is_it) {
      const auto found = std::find_if(sightings.begin(), sightings.end(), is_it);
      return found != sightings.end() ? &*found : nullptr;
    };
    for (const Meaning& meaning : clues_.meanings) {
      fit.sighting = sighting_that([&](const Sighting& seen) {
        return seen.number == meaning.number && meaning.topic.value_or(seen.topic) == seen.topic;
      });
      fit.weight = fit.sighting != nullptr ? meaning.weight : 0;
      if (fit.sighting != nullptr) break;
    }
    fit.has_call = std::find_first_of(symptom.actions.begin(), symptom.actions.end(), clues_.actions.begin(),
                                      clues_.actions.end()) != symptom.actions.end();
    fit.has_qp = symptom.own->qp != nullptr && clues_.qp_num == symptom.own->qp->qp_num;
    const bool has_status = std::any_of(clues_.meanings.begin(), clues_.meanings.end(), [](const Meaning& each) {
      return each.topic == Topic::Status && each.weight > 1;
    });
    fit.has_vendor_err = clues_.vendor_err && has_vendor_err(*symptom.own, *clues_.vendor_err);
    if (fit.sighting == nullptr && !has_status &&
        (clues_.reports(Report::Completion) || fit.has_qp || fit.has_vendor_err))
      fit.sighting = sighting_that([](const Sighting& seen) { return seen.topic == Topic::Status; });
    return fit.sighting != nullptr || fit.has_call ? std::optional(fit) : std::nullopt;
  }

  /// A failed call, completion or event that the line names.
  bool from_symptom() {
    std::optional<Fit> best;
    for (const Process* process : candidates_) {
      for (const Symptom& symptom : symptoms_.of(*process)) {
        const std::optional<Fit> fit = fit_of(symptom);
        if (fit && (!best || fit->rank() > best->rank())) best = fit;
      }
    }
    if (!best) return false;
    matched_vendor_err_ = best->has_vendor_err && best->weight == 0;
    const Symptom& symptom = *best->symptom;
    const Finding& own = *symptom.own;
    const bool has_other_value =
        best->sighting == nullptr && !clues_.meanings.empty() && clues_.meanings.front().topic == Topic::Errno;
    if (has_other_value && from_misprint()) return true;
    answer_.process = own.process;
    answer_.likely = answer_.likely || has_other_value;
    const std::string who = symptoms_.all_processes().size() > 1 ? process_text(*own.process) : "";
    if (const Sighting* seen = best->sighting) {
      answer_.value = value_text(seen->topic, seen->number);
      const bool needs_name = !who.empty() && seen->origin.find(who) == std::string::npos;
      say(fmt::format("{}: {}{}.", answer_.value, needs_name ? "in " + who + ", " : "", seen->origin));
    } else {
      say(fmt::format("In {}, {}, {}{}.", process_text(*own.process), own.symptom,
                      context_.when_and_where(*own.process, own.at),
                      has_other_value ? ", though the line has another error" : ""));
      if (!has_other_value && !own.sightings.empty())
        answer_.value = value_text(own.sightings.front().topic, own.sightings.front().number);
    }
    const Finding& root = *symptom.root;
    const bool is_victim = root.has(kIsEnding) && !is_culprit(*own.process, root);
    const bool is_consequence = symptom.is_consequence || is_victim;
    relate(root, !is_consequence && (best->sighting == nullptr || best->sighting->is_cause), is_consequence);
    return true;
  }

  bool from_src_qp() {
    if (!clues_.names_src_qp) return false;
    answer_.value = "src_qp";
    const auto note = std::find_if(findings_.begin(), findings_.end(),
                                   [](const Finding& finding) { return finding.rule == Rule::SrcQpUndefined; });
    if (note == findings_.end()) return false;
    finding_ = &*note;
    say(fmt::format("note{} What to do: {}.", finding_text(*note), note->fix));
    return true;
  }

  /// A status or a reject reason is often given to strerror.
  bool from_misprint() {
    for (const Meaning& meaning : clues_.meanings) {
      if (meaning.topic != Topic::Errno) continue;
      for (const Process* process : candidates_) {
        for (const Symptom& symptom : symptoms_.of(*process)) {
          for (const Sighting& seen : symptom.own->sightings) {
            if (seen.number != meaning.number || (seen.topic != Topic::Status && seen.topic != Topic::RejectReason))
              continue;
            answer_.value = value_text(seen.topic, seen.number);
            answer_.process = process;
            answer_.likely = true;
            say(fmt::format("Most likely the program printed the number {} as the errno {}, and it is {}: {}.",
                            seen.number, error_text(seen.number), answer_.value, seen.origin));
            relate(*symptom.root, seen.is_cause && !symptom.is_consequence, symptom.is_consequence);
            return true;
          }
        }
      }
    }
    return false;
  }

  /// An orderly disconnect is in no finding.
  bool from_disconnect() {
    const auto is_disconnect = [](const Meaning& each) {
      return each.topic == Topic::CmEvent && each.number == RDMA_CM_EVENT_DISCONNECTED;
    };
    if (std::none_of(clues_.meanings.begin(), clues_.meanings.end(), is_disconnect)) return false;
    for (const Process* process : candidates_) {
      for (const auto& [number, id] : process->ids) {
        if (!id.lost) continue;
        answer_.value = value_text(Topic::CmEvent, RDMA_CM_EVENT_DISCONNECTED);
        answer_.process = process;
        const bool was_own = id.disconnected && id.disconnected->time <= id.lost->time;
        say(fmt::format("{}: {} got it {}, after {}. Every connection ends with this event.", answer_.value,
                        process_text(*process), context_.when_and_where(*process, *id.lost),
                        was_own ? "its own rdma_disconnect" : "its peer had disconnected or ended"));
        return true;
      }
    }
    return false;
  }

  /// The counts are exact, also where the records of a failure were overwritten or no finding is about it.
  bool from_counts() {
    for (const Process* process : clues_.actions.empty() ? Processes{} : candidates_) {
      const std::vector<read::CallType>& calls = process->trace->schema().calls();
      for (size_t index = 0; index < calls.size(); ++index) {
        const uint64_t failed = process->trace->counts()[index].failed;
        if (failed == 0 || calls[index].is_syscall() ||
            std::count(clues_.actions.begin(), clues_.actions.end(), action_of(calls[index].name)) == 0)
          continue;
        answer_.process = process;
        say(
            fmt::format("The trace of {} counts {} of {}, which no finding is about; `rdmatrace show --call {}` lists "
                        "the calls whose records were kept.",
                        process_text(*process), count_text(failed, "failure"), calls[index].name, calls[index].name));
        return true;
      }
    }
    return false;
  }

  /// A value that a call left in errno, where any later perror finds it.
  bool from_errno() {
    for (const Meaning& meaning : clues_.meanings) {
      if (meaning.topic.value_or(Topic::Errno) != Topic::Errno) continue;
      for (const Process* process : candidates_) {
        for (const model::ErrnoOrigin& origin : process->errno_origins) {
          if (origin.value != meaning.number) continue;
          const std::string place = context_.when_and_where(*process, origin.at);
          answer_.value = error_text(origin.value);
          answer_.process = process;
          say(origin.call_failed
                  ? fmt::format("{}: {} failed and left it in errno, {}.", answer_.value, origin.call->name, place)
                  : fmt::format("{}: a harmless probe inside {}, which succeeded, left it in errno, {}, and it stayed "
                                "there until the program printed errno.",
                                answer_.value, origin.call->name, place));
          if (const Finding* finding = problem_of(*process)) relate(*finding, false, false);
          return true;
        }
      }
    }
    return false;
  }

  /// The error or warning that the process has a part in, or else the first.
  [[nodiscard]] const Finding* problem_of(const Process& process) const {
    if (is_problem(symptoms_.involving(process))) return symptoms_.involving(process);
    return !findings_.empty() && is_problem(&findings_.front()) ? &findings_.front() : nullptr;
  }

  /// A line that the traces do not hold, from a process that had just failed or been left waiting.
  bool from_nearby_failure() {
    const bool is_known = clues_.wording != nullptr && !clues_.is_about_ending;
    const bool names_process = !named_.empty() && (clues_.pid || clues_.rank);
    if (!is_known && !((names_process || clues_.stamp_ns) && (clues_.complains || !clues_.meanings.empty())))
      return false;
    const Process* process = nullptr;
    const Finding* finding = nullptr;
    for (const Process* each : candidates_) {
      const Finding* involving = symptoms_.involving(*each);
      // A wait that was too short to be called a hang still accounts for a time-out.
      const bool fits = is_problem(involving) || (involving != nullptr && clues_.reports(Report::Wait));
      if (!fits || (finding != nullptr && finding <= involving)) continue;
      process = each;
      finding = involving;
    }
    if (finding == nullptr) return false;
    std::string when;
    if (clues_.stamp_ns && !finding->is_wait) {
      const Time delay = *clues_.stamp_ns - finding->noticed;
      if (delay < -kSecond || (delay > kReportDelay && !is_known && !finding->has(kIsEnding))) return false;
      if (delay >= 0 && delay <= kReportDelay)
        when = fmt::format("It came {} after a failure.", base::duration_text(delay));
    }
    if (!clues_.meanings.empty() || clues_.reports(Report::Completion)) say(absence_text(*process));
    if (!when.empty()) say(when);
    answer_.likely = true;
    relate(*finding, false, true);
    return true;
  }

  [[nodiscard]] std::string absence_text(const Process& process) const {
    const bool is_completion = clues_.reports(Report::Completion) ||
                               (!clues_.meanings.empty() && clues_.meanings.front().topic == Topic::Status);
    if (is_completion && (process.hides_traffic || !process.sees_traffic))
      return "The traces cannot hold that completion: the data path of its queue is not visible.";
    const bool has_gaps = std::any_of(candidates_.begin(), candidates_.end(), [&](const Process* each) {
      return !each->is_whole || !each->sees_end || each->failures_left_out != 0 ||
             context_.job.since() > each->trace->start();
    });
    return fmt::format("{} is in no record of {}{}.", answer_.value.empty() ? "That failure" : answer_.value,
                       named_.size() == 1 ? process_text(process) : "these traces",
                       has_gaps ? " that was read, but some are missing or outside the chosen time" : "");
  }

  void say_that_nothing_matches(bool has_said_why) {
    if (has_said_why) return;
    if (clues_.is_about_ending) return say("No traced process ended in that way.");
    if (!clues_.meanings.empty() || clues_.reports(Report::Completion)) return say(absence_text(*candidates_.front()));
    if (!clues_.actions.empty() && clues_.complains) return say("No traced call of that kind failed.");
    say("Nothing in the traces matches that text.");
  }

  const Context& context_;
  const Symptoms& symptoms_;
  const Findings& findings_;
  const Clues& clues_;
  const Processes named_;
  const Processes& candidates_;  // Those that the line names, or else all.
  Answer answer_;
  const Finding* finding_ = nullptr;
  bool has_verdict_ = false;
  bool matched_vendor_err_ = false;  // And nothing else of the line.
};

}  // namespace

Reply answer_line(const Context& context, const Symptoms& symptoms, const Findings& findings, const Line& line) {
  return Answerer(context, symptoms, findings, line).reply();
}

}  // namespace rdmatrace::rules::saw
