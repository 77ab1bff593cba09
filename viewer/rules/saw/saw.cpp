#include "viewer/rules/saw/saw.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <system_error>

#include "tracer/format/errors.hpp"

namespace rdmatrace::rules {
namespace {

using glossary::Topic;

constexpr int kLastErrno = 133;
constexpr Topic kTopics[] = {Topic::Status, Topic::CmEvent, Topic::AsyncEvent, Topic::RejectReason};

struct Meaning {
  std::optional<Topic> topic;  // None for a bare number.
  int number;
  size_t weight;  // A longer match is a surer one.
};

bool is_word_part(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

std::string lower(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lowered;
}

/// Where `phrase` ends in `text`, if it stands there as whole words.
size_t find_phrase(std::string_view text, std::string_view phrase, size_t from = 0) {
  for (size_t at = text.find(phrase, from); !phrase.empty() && at != std::string_view::npos;
       at = text.find(phrase, at + 1)) {
    const size_t end = at + phrase.size();
    if ((at == 0 || !is_word_part(text[at - 1])) && (end == text.size() || !is_word_part(text[end]))) return end;
  }
  return std::string_view::npos;
}

template <class Number>
std::optional<Number> number_at(std::string_view text, size_t at, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(" :=(-", std::min(at, text.size())), text.size()));
  if (text.starts_with("0x")) {
    text.remove_prefix(2);
    base = 16;
  }
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc{} && (end == text.end() || !is_word_part(*end)) ? std::optional(value) : std::nullopt;
}

std::vector<Meaning> meanings_of(const std::string& original) {
  const std::string text = lower(original);
  std::vector<Meaning> meanings;
  const auto look_for = [&](Topic topic, int number, std::string_view phrase) {
    if (find_phrase(text, lower(phrase)) != std::string::npos) meanings.push_back({topic, number, phrase.size()});
  };
  for (int error = 1; error <= kLastErrno; ++error) {
    look_for(Topic::Errno, error, format::errno_name(error));
    look_for(Topic::Errno, error, std::generic_category().message(error));
  }
  for (const Topic topic : kTopics) {
    for (const glossary::Term& term : glossary::terms(topic)) {
      if (topic == Topic::Status && term.number == IBV_WC_SUCCESS) continue;
      look_for(topic, term.number, term.name);
      // The texts of reject reasons are common words, such as "timeout".
      if (topic != Topic::RejectReason || text.find("reject") != std::string::npos)
        look_for(topic, term.number, term.printed);
      for (const std::string_view prefix : {"IBV_WC_", "IBV_EVENT_", "RDMA_CM_EVENT_"}) {
        if (term.name.starts_with(prefix)) look_for(topic, term.number, term.name.substr(prefix.size()));
      }
    }
  }
  if (text.find_first_not_of(" -0123456789") == std::string::npos || text.starts_with("0x")) {
    if (const auto number = number_at<int>(text, 0, 10)) meanings.push_back({std::nullopt, *number, 1});
  }
  for (const std::string_view label : {"status", "errno", "error", "err", "ret", "rc", "returned", "code", "reason"}) {
    for (size_t end = 0; (end = find_phrase(text, label, end)) != std::string::npos;) {
      const bool is_vendors = text.substr(0, end).ends_with(fmt::format("vendor {}", label)) ||
                              text.substr(0, end).ends_with(fmt::format("vendor_{}", label));
      const std::optional<Topic> topic = label == "errno" ? std::optional(Topic::Errno) : std::nullopt;
      if (const auto number = number_at<int>(text, end, 10); number && *number != 0 && !is_vendors)
        meanings.push_back({topic, *number, 1});
    }
  }
  std::stable_sort(meanings.begin(), meanings.end(),
                   [](const Meaning& a, const Meaning& b) { return a.weight > b.weight; });
  return meanings;
}

std::string name_of(std::optional<Topic> topic, int number) {
  if (!topic) return std::to_string(number);
  if (topic == Topic::Errno) return error_text(number);
  const glossary::Term* term = glossary::find(*topic, number);
  if (topic == Topic::RejectReason) return fmt::format("reject reason {}", number);
  return term != nullptr ? std::string(term->name) : std::to_string(number);
}

std::string verdict_text(const Finding& finding, bool is_cause) {
  if (finding.severity == Severity::Note) return fmt::format("It did no harm: {}.", finding.message);
  return fmt::format("{} [{}]: {} ({}).",
                     is_cause ? "It is the real error, and its cause is" : "It is not the cause. The cause is",
                     finding.id(), finding.message, finding.cause);
}

template <class Match>
bool answer_from_findings(const std::vector<Finding>& findings, const Match& match, const std::string& preface,
                          Answer& answer) {
  for (const Finding& finding : findings) {
    const auto seen = std::find_if(finding.sightings.begin(), finding.sightings.end(), match);
    if (seen == finding.sightings.end()) continue;
    answer.value = name_of(seen->topic, seen->number);
    answer.answer =
        fmt::format("{}{}: {}. {}", preface, answer.value, seen->origin, verdict_text(finding, seen->is_cause));
    answer.found = true;
    answer.is_cause = seen->is_cause && finding.severity != Severity::Note;
    answer.rule = finding.id();
    return true;
  }
  return false;
}

/// A value that a successful call left in errno, where any later perror finds it.
bool answer_from_leftovers(const Context& context, int error, const std::vector<Finding>& findings, Answer& answer) {
  for (const Process& process : context.job.processes()) {
    for (const model::ErrnoOrigin& origin : process.errno_origins) {
      if (origin.value != error || origin.call_failed) continue;
      answer.value = error_text(error);
      answer.answer = fmt::format(
          "{}: no call failed with it. A harmless probe inside {} left it in errno, {}, and it stayed there until the "
          "program printed errno.",
          answer.value, origin.call->name, context.when_and_where(process, origin.at));
      answer.found = true;
      if (findings.empty() || findings.front().severity == Severity::Note) return true;
      answer.answer += " " + verdict_text(findings.front(), false);
      answer.rule = findings.front().id();
      return true;
    }
  }
  return false;
}

}  // namespace

std::optional<uint64_t> fault_address_in(std::string_view original) {
  const std::string text = lower(original);
  constexpr std::string_view kSigns[] = {"segmentation",       "segv",   "segfault", "signal 11", "signal: 11",
                                         "failing at address", "si_addr"};
  if (std::none_of(std::begin(kSigns), std::end(kSigns),
                   [&](std::string_view sign) { return text.find(sign) != std::string::npos; }))
    return std::nullopt;
  for (const std::string_view label : {"si_addr", "at address", "unknown address", "segfault at", "address", "addr"}) {
    const size_t end = find_phrase(text, label);
    if (end == std::string::npos) continue;
    if (text.find("(nil)", end) <= end + 2) return 0;
    if (const auto address = number_at<uint64_t>(text, end, 16)) return address;
  }
  return std::nullopt;
}

Answer answer(const Context& context, const std::string& text, const std::vector<Finding>& findings) {
  Answer answer;
  answer.question = base::printable(text);
  const auto crash = std::find_if(findings.begin(), findings.end(), [](const Finding& f) { return f.has(kIsCrash); });
  const std::string lowered = lower(text);
  if (crash != findings.end() && (context.fault_address || lowered.find("segmentation") != std::string::npos ||
                                  lowered.find("segv") != std::string::npos)) {
    return {answer.question,
            "SIGSEGV",
            fmt::format("{}; {}.", crash->message, crash->cause),
            true,
            crash->rule == Rule::Crash,
            crash->id()};
  }
  const std::vector<Meaning> meanings = meanings_of(text);
  for (const Meaning& meaning : meanings) {
    const auto is_it = [&](const Sighting& seen) {
      return seen.number == meaning.number && meaning.topic.value_or(seen.topic) == seen.topic;
    };
    if (answer_from_findings(findings, is_it, "", answer)) return answer;
  }
  for (const Meaning& meaning : meanings) {
    if (meaning.topic.value_or(Topic::Errno) != Topic::Errno) continue;
    // A status or a reject reason is often given to strerror.
    const auto has_its_number = [&](const Sighting& seen) {
      return seen.number == meaning.number && (seen.topic == Topic::Status || seen.topic == Topic::RejectReason);
    };
    const std::string preface =
        fmt::format("No call failed with {}. Most likely the program printed the number {} as an errno, and it is ",
                    error_text(meaning.number), meaning.number);
    if (answer_from_findings(findings, has_its_number, preface, answer) ||
        answer_from_leftovers(context, meaning.number, findings, answer))
      return answer;
  }
  if (meanings.empty()) {
    answer.answer = "That text has no errno, completion status, event or fault address in it.";
    return answer;
  }
  answer.value = name_of(meanings.front().topic, meanings.front().number);
  answer.answer = fmt::format(
      "{} came from no RDMA call or completion that these traces hold. It may be from another part of the program.",
      answer.value);
  return answer;
}

}  // namespace rdmatrace::rules
