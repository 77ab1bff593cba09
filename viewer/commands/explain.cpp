// rdmatrace explain
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "tracer/format/errors.hpp"
#include "viewer/base/error.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/commands/command.hpp"
#include "viewer/commands/suggest.hpp"
#include "viewer/glossary/terms.hpp"
#include "viewer/rules/engine/rule.hpp"
#include "viewer/views/output_file.hpp"
#include "viewer/views/rules_page.hpp"

namespace rdmatrace::commands {
namespace {

using base::Style;
using glossary::Term;
using glossary::Topic;

std::span<const Term> terms_of(Topic topic) {
  return topic == Topic::Rule ? rules::rule_terms() : glossary::terms(topic);
}

struct ExplainOptions {
  std::vector<std::string> words;
  std::string man_page;
};

struct TopicName {
  Topic topic;
  std::string_view plural;
  std::string_view singular;
  std::string_view prefix;
};

constexpr TopicName kTopics[] = {
    {Topic::Errno, "errnos", "errno", ""},
    {Topic::Status, "statuses", "completion status", "IBV_WC_"},
    {Topic::Field, "fields", "completion field", ""},
    {Topic::CmEvent, "cm-events", "CM event", "RDMA_CM_EVENT_"},
    {Topic::AsyncEvent, "async-events", "asynchronous event", "IBV_EVENT_"},
    {Topic::RejectReason, "reject-reasons", "reject reason", "IB_CM_REJ_"},
    {Topic::Rule, "rules", "rule of `rdmatrace diagnose`", ""},
};

/// Case, and the difference between spaces, dashes and underscores, do not count.
std::string folded(std::string_view text) {
  std::string plain = lower_case(text);
  std::replace_if(
      plain.begin(), plain.end(), [](char c) { return c == ' ' || c == '-'; }, '_');
  return plain;
}

std::optional<int> as_number(std::string_view text) {
  const bool hex = text.starts_with("0x");
  if (hex) text.remove_prefix(2);
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, hex ? 16 : 10);
  return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string_view short_name(const TopicName& topic, const Term& term) {
  return term.name.substr(term.name.starts_with(topic.prefix) ? topic.prefix.size() : 0);
}

/// An errno by any of its names, or as the kernel and some providers return it: negated.
std::optional<int> as_errno(std::string text) {
  if (text.starts_with('-')) text.erase(0, 1);
  std::transform(text.begin(), text.end(), text.begin(), [](unsigned char c) { return std::toupper(c); });
  const std::optional<int> named = format::errno_number(text);
  return named ? named : as_number(text);
}

bool matches(const TopicName& topic, const Term& term, const std::string& text) {
  if (topic.topic == Topic::Errno && as_errno(text) == term.number) return true;
  if (const std::optional<int> number = as_number(text)) return *number >= 0 && *number == term.number;
  const std::string wanted = folded(text.starts_with("wc.") ? text.substr(3) : text);
  const std::string name = folded(term.name);
  const bool is_tail = wanted.size() > short_name(topic, term).size() && name.ends_with("_" + wanted);
  return name == wanted || is_tail || folded(short_name(topic, term)) == wanted ||
         (!term.printed.empty() && folded(term.printed) == wanted);
}

void print_term(base::Terminal& out, const TopicName& topic, const Term& term) {
  const size_t width = std::min(out.width(), 100U);
  std::string heading = fmt::format("{}: {}", out.paint(Style::Bold, term.name), topic.singular);
  if (term.number != glossary::no_number) heading += fmt::format(" {}", term.number);
  if (!term.printed.empty() && term.printed != term.name) heading += fmt::format(", printed as \"{}\"", term.printed);
  out.line(heading);
  out.line("  " + base::wrapped(term.meaning, 2, width));
  if (!term.advice.empty()) out.line("  " + base::wrapped(fmt::format("What to do: {}", term.advice), 2, width));
}

void print_topics(base::Terminal& out) {
  out.line("rdmatrace explain TERM takes a name, a number or the text that a program printed, or one of these topics:");
  for (const TopicName& topic : kTopics) {
    const auto terms = terms_of(topic.topic);
    out.line(fmt::format("  {:16}{:3} terms, such as {}", topic.plural, terms.size(), terms[terms.size() / 2].name));
  }
}

void print_topic(base::Terminal& out, const TopicName& topic) {
  size_t width = 0;
  for (const Term& term : terms_of(topic.topic)) width = std::max(width, term.name.size());
  for (const Term& term : terms_of(topic.topic)) {
    if (term.number == glossary::no_number) {
      out.line(term.name);
    } else if (term.printed == term.name) {
      out.line(fmt::format("{:3}  {}", term.number, term.name));
    } else {
      out.line(fmt::format("{:3}  {:{}}  {}", term.number, term.name, width, term.printed));
    }
  }
}

[[noreturn]] void refuse(const std::string& text) {
  std::vector<std::string> known;
  for (const TopicName& topic : kTopics) {
    for (const Term& term : terms_of(topic.topic)) {
      known.emplace_back(folded(text).starts_with(folded(topic.prefix)) ? term.name : short_name(topic, term));
    }
    known.emplace_back(topic.plural);
  }
  throw InputError(
      fmt::format("nothing is known of \"{}\"{}; `rdmatrace explain` lists the topics, and `rdmatrace "
                  "diagnose --saw` takes a whole message",
                  text, suggestion(text, known)));
}

void print_matches(base::Terminal& out, const std::string& text) {
  bool found = false;
  for (const TopicName& topic : kTopics) {
    if (folded(topic.plural) == folded(text)) return print_topic(out, topic);
    for (const Term& term : terms_of(topic.topic)) {
      if (!matches(topic, term, text)) continue;
      if (found) out.line();
      print_term(out, topic, term);
      found = true;
    }
  }
  if (found) return;
  const std::optional<int> error = as_errno(text);
  if (!error || !format::errno_name(*error).starts_with('E')) refuse(text);
  print_term(out, kTopics[0],
             {Topic::Errno, format::errno_name(*error), *error, std::strerror(*error),
              "It has no meaning of its own in RDMA; see errno(3).", ""});
}

int explain(const ExplainOptions& options) {
  if (!options.man_page.empty()) {
    views::OutputFile page(options.man_page, {});
    page.write(views::rules_page());
    page.commit();
    return 0;
  }
  std::string text;
  for (const std::string& word : options.words) text.append(text.empty() ? "" : " ").append(word);
  base::Terminal out(base::Terminal::Stream::Unpaged);
  text.empty() ? print_topics(out) : print_matches(out, text);
  out.finish();
  return 0;
}

}  // namespace

void define_explain(Command& command) {
  auto& options = command.options<ExplainOptions>();
  command.operands("[TERM]", options.words);
  command.operands_may_be_negative = true;
  command.option("--write-man-page", "FILE", "", options.man_page);
  command.run = [&] { return explain(options); };
}

}  // namespace rdmatrace::commands
