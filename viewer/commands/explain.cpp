// rdmatrace explain
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <utility>

#include "tracer/api/calls.hpp"
#include "tracer/format/errors.hpp"
#include "viewer/base/error.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/base/text.hpp"
#include "viewer/commands/common/command.hpp"
#include "viewer/commands/common/suggest.hpp"
#include "viewer/glossary/calls.hpp"
#include "viewer/glossary/providers.hpp"
#include "viewer/glossary/terms.hpp"
#include "viewer/glossary/vocabulary.hpp"
#include "viewer/rules/engine/rule.hpp"
#include "viewer/views/output_file.hpp"
#include "viewer/views/rules_page.hpp"

namespace rdmatrace::commands {
namespace {

using base::Style;
using glossary::Provider;
using glossary::Term;
using glossary::Topic;
using glossary::VendorError;

constexpr std::string_view kVendorErrorsTopic = "vendor-errors";
constexpr int kLastSmallNumber = 40;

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

struct Vocabulary {
  std::span<const glossary::Entry> (*entries)();
  std::string_view plural;
  std::string_view singular;
  std::array<std::string_view, 3> prefixes = {};  // That a name may be typed with, or without.
};

constexpr Vocabulary kVocabularies[] = {
    {glossary::concepts, "concepts", "concept", {"ibv_qps_", "ibv_qpt_", "ibv_wr_"}},
    {glossary::attributes, "attributes", "attribute"},
    {glossary::device_limits, "limits", "device limit, which `ibv_devinfo -v` shows"},
    {glossary::flags, "flags", "flag", {"ibv_access_", "ibv_send_"}},
    {glossary::counters, "counters", "port counter"},
    {glossary::settings, "settings", "setting"},
};

std::vector<std::string_view> names_of(const glossary::Entry& entry) {
  std::vector<std::string_view> names;
  for (size_t at = 0, end = 0; at < entry.names.size(); at = end + 2) {
    end = std::min(entry.names.find(", ", at), entry.names.size());
    names.push_back(entry.names.substr(at, end - at));
  }
  return names;
}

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

bool matches(const Vocabulary& vocabulary, std::string_view name, const std::string& wanted) {
  const std::string own = folded(name);
  return std::any_of(vocabulary.prefixes.begin(), vocabulary.prefixes.end(),
                     [&](std::string_view prefix) {
                       return std::string(prefix) + own == wanted || own == std::string(prefix) + wanted;
                     }) ||
         own == wanted;
}

struct Article {
  std::string name;
  std::string kind;
  std::string meaning;
  std::string_view advice = {};
};

Article article_of(const TopicName& topic, const Term& term) {
  std::string kind(topic.singular);
  if (term.number != glossary::no_number) kind += fmt::format(" {}", term.number);
  if (!term.printed.empty() && term.printed != term.name) kind += fmt::format(", printed as \"{}\"", term.printed);
  std::string meaning(term.meaning);
  for (const Provider* provider : glossary::providers()) {
    if (term.topic != Topic::Status || !provider->vendor_errors_are_documented) continue;
    for (const VendorError& error : provider->vendor_errors) {
      if (std::cmp_equal(error.status, term.number))
        meaning += fmt::format(" On {}, with vendor_err {}: {}.", provider->name, error.value, error.meaning);
    }
  }
  return {std::string(term.name), kind, meaning, term.advice};
}

Article article_of(const Provider& provider, const VendorError& error) {
  const Term* status = error.status != 0 ? glossary::find(Topic::Status, static_cast<int>(error.status)) : nullptr;
  std::string meaning =
      status != nullptr ? fmt::format("It comes with status {}, {}. ", error.status, status->name) : "";
  meaning += error.meaning.empty() ? "Nothing more is known of it." : fmt::format("It means that {}.", error.meaning);
  return {fmt::format("{0:#x}, {0}", error.value),
          fmt::format("vendor_err of {}{}", provider.name,
                      provider.vendor_errors_are_documented ? "" : ", known from public reports"),
          meaning, error.advice};
}

/// For a provider's name, "vendor_err 129", "vendor_err=0x81", "efa 13" or a bare number.
std::vector<Article> provider_articles(const std::string& text) {
  const std::string wanted = folded(text);
  const size_t split = wanted.find_last_of("_=:") + 1;
  const std::string_view label = std::string_view(wanted).substr(0, split);
  const std::optional<int> value = as_number(wanted.substr(split));
  const bool is_labelled = label.starts_with("vend") || label.starts_with("prov_errno");
  std::vector<Article> articles;
  for (const Provider* provider : glossary::providers()) {
    if (wanted == provider->name)
      articles.push_back({std::string(provider->name), "provider", std::string(provider->description)});
    // A small bare number already has enough meanings.
    const bool is_meant =
        is_labelled || label.starts_with(provider->name) || (label.empty() && value > kLastSmallNumber);
    const VendorError* error = value && is_meant ? provider->vendor_error(*value) : nullptr;
    if (error != nullptr) articles.push_back(article_of(*provider, *error));
  }
  if (value && is_labelled && articles.empty()) {
    articles.push_back({fmt::format("{0:#x}, {0}", *value), "vendor_err",
                        "No public source gives a meaning for this value. NCCL and libfabric print it in decimal, and "
                        "most other programs in hex.",
                        "Act on the completion's status, and quote the value to the vendor."});
  }
  return articles;
}

std::vector<std::string> vendor_error_lines() {
  std::vector<std::string> lines;
  for (const Provider* provider : glossary::providers()) {
    for (const VendorError& error : provider->vendor_errors) {
      const std::string meaning =
          error.meaning.empty() ? fmt::format("comes with status {}", error.status) : std::string(error.meaning);
      lines.push_back(fmt::format("{0:4}  {1:#4x}  {1:3}  {2}", provider->name, error.value, meaning));
    }
  }
  return lines;
}

void print_article(base::Terminal& out, const Article& article) {
  const size_t width = std::min(out.width(), 100U);
  out.line(fmt::format("{}: {}", out.paint(Style::Bold, article.name), article.kind));
  out.line("  " + base::wrapped(article.meaning, 2, width));
  if (!article.advice.empty()) out.line("  " + base::wrapped(fmt::format("What to do: {}", article.advice), 2, width));
}

void print_topics(base::Terminal& out) {
  out.line("rdmatrace explain TERM takes a name, a number or the text that a program printed, or one of these topics:");
  for (const TopicName& topic : kTopics) {
    const auto terms = terms_of(topic.topic);
    out.line(fmt::format("  {:16}{:3} terms, such as {}", topic.plural, terms.size(), terms[terms.size() / 2].name));
  }
  for (const Vocabulary& vocabulary : kVocabularies) {
    const auto entries = vocabulary.entries();
    out.line(
        fmt::format("  {:16}{:3} terms, such as {}", vocabulary.plural, entries.size(), names_of(entries[1]).front()));
  }
  out.line(fmt::format("  {:16}{:3} terms, such as vendor_err 129", kVendorErrorsTopic, vendor_error_lines().size()));
  out.line("It also knows each function that `rdmatrace list` prints, and providers such as mlx5 and efa.");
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
  for (const Vocabulary& vocabulary : kVocabularies) {
    for (const glossary::Entry& entry : vocabulary.entries()) {
      for (const std::string_view name : names_of(entry)) known.emplace_back(name);
    }
    known.emplace_back(vocabulary.plural);
  }
  known.emplace_back(kVendorErrorsTopic);
  for (const Provider* provider : glossary::providers()) known.emplace_back(provider->name);
  for (const api::Call& call : api::kCalls) {
    if (call.call_class != format::CallClass::Fact) known.emplace_back(call.name);
  }
  throw InputError(
      fmt::format("nothing is known of \"{}\"{}; `rdmatrace explain` lists the topics, and `rdmatrace "
                  "diagnose --saw` takes a whole message",
                  text, suggestion(text, known)));
}

/// The name in "attr.timeout", "ibv_modify_qp()" or "UCX_TLS=rc", folded.
std::string bare_name(const std::string& text) {
  std::string name = folded(text.substr(0, text.find_first_of("(=")));
  return name.erase(0, name.rfind('.') + 1);
}

/// Attributes come before constants, so that `timeout` leads with the QP's and not with a reject reason.
std::vector<Article> articles_for(const std::string& text) {
  std::vector<Article> articles = provider_articles(text);
  const std::string wanted = bare_name(text);
  for (const Vocabulary& vocabulary : kVocabularies) {
    for (const glossary::Entry& entry : vocabulary.entries()) {
      const std::vector<std::string_view> names = names_of(entry);
      if (std::any_of(names.begin(), names.end(),
                      [&](std::string_view name) { return matches(vocabulary, name, wanted); }))
        articles.push_back(
            {std::string(entry.names), std::string(vocabulary.singular), std::string(entry.meaning), entry.advice});
    }
  }
  const size_t words = articles.size();
  for (const TopicName& topic : kTopics) {
    for (const Term& term : terms_of(topic.topic)) {
      if (matches(topic, term, text)) articles.push_back(article_of(topic, term));
    }
  }
  const std::optional<int> error = as_errno(text);
  if (articles.size() == words && error && format::errno_name(*error).starts_with('E')) {
    articles.push_back(article_of(kTopics[0], {Topic::Errno, format::errno_name(*error), *error, std::strerror(*error),
                                               "It has no meaning of its own in RDMA; see errno(3).", ""}));
  }
  for (int signal = 1; signal <= SIGSYS; ++signal) {
    if (folded(base::signal_name(signal)) != wanted) continue;
    articles.push_back({base::signal_name(signal), fmt::format("signal {}", signal),
                        fmt::format("Shells print it as \"{}\", and give a process that it ended the exit status {}.",
                                    strsignal(signal), 128 + signal)});
  }
  std::optional<glossary::Description> described = glossary::describe_call(wanted);
  if (!described && articles.empty()) described = glossary::describe_argument(wanted);
  if (described) articles.insert(articles.begin(), {described->name, std::string(described->kind), described->meaning});
  return articles;
}

void print_matches(base::Terminal& out, const std::string& text) {
  for (const TopicName& topic : kTopics) {
    if (folded(topic.plural) == folded(text)) return print_topic(out, topic);
  }
  for (const Vocabulary& vocabulary : kVocabularies) {
    if (folded(vocabulary.plural) != folded(text)) continue;
    for (const glossary::Entry& entry : vocabulary.entries()) out.line(entry.names);
    return;
  }
  if (folded(kVendorErrorsTopic) == folded(text)) {
    for (const std::string& line : vendor_error_lines()) out.line(line);
    return;
  }
  const std::vector<Article> articles = articles_for(text);
  if (articles.empty()) refuse(text);
  for (const Article& article : articles) {
    if (&article != articles.data()) out.line();
    print_article(out, article);
  }
}

int explain(const ExplainOptions& options) {
  if (!options.man_page.empty()) {
    views::OutputFile page(options.man_page, {}, views::OutputFile::kPublic);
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
