// Takes the user's questions, and chooses the lines of a log that are worth showing.
#include <algorithm>
#include <tuple>

#include "viewer/rules/saw/saved_forms.hpp"
#include "viewer/rules/saw/saw.hpp"
#include "viewer/rules/saw/words.hpp"

namespace rdmatrace::rules::saw {
namespace {

constexpr size_t kAnswersShown = 6;
/// A log is full of errors that have nothing to do with RDMA.
constexpr size_t kUnmatchedShown = 2;

}  // namespace

Questions::Questions(const std::optional<std::string>& text, const std::optional<Log>& saved_log)
    : log(saved_log ? &*saved_log : nullptr) {
  if (!text) return;
  const std::string plain = plain_text(as_printed(*text));
  line = Line{base::printable(plain), clues_in(plain)};
}

std::optional<uint64_t> Questions::fault_address() const {
  if (line && line->clues.fault_address) return line->clues.fault_address;
  if (log == nullptr) return std::nullopt;
  const auto crash = std::find_if(log->lines.begin(), log->lines.end(),
                                  [](const Line& each) { return each.clues.fault_address.has_value(); });
  return crash != log->lines.end() ? crash->clues.fault_address : std::nullopt;
}

LogAnswers answer_log(const Context& context, Search& search, const Log& log) {
  const Findings& findings = search.findings();
  std::vector<Reply> replies;
  std::map<std::tuple<const Finding*, std::string, bool, const Wording*>, size_t> index_of_alike;
  for (const Line& line : log.lines) {
    Reply reply = answer_line(context, search, line);
    const Answer& answer = reply.answer;
    const Wording* wording = answer.value.empty() ? line.clues.wording : nullptr;
    const auto [entry, is_new] =
        index_of_alike.try_emplace({reply.finding, answer.value, answer.is_cause, wording}, replies.size());
    if (is_new) {
      replies.push_back(std::move(reply));
      continue;
    }
    // Of lines that mean the same, the one that states the value says most.
    Reply& first = replies[entry->second];
    const uint64_t count = first.answer.count + answer.count;
    if (first.answer.likely && !answer.likely) first = std::move(reply);
    first.answer.count = count;
  }
  const auto place = [&](const Reply& reply) {
    const auto is_it = [&](const Finding& finding) { return &finding == reply.finding; };
    const auto position =
        is_problem(reply.finding) ? std::find_if(findings.begin(), findings.end(), is_it) : findings.end();
    return std::tuple(position, !reply.answer.is_cause, !reply.answer.found, reply.answer.likely, reply.answer.line);
  };
  std::stable_sort(replies.begin(), replies.end(), [&](const Reply& a, const Reply& b) { return place(a) < place(b); });

  LogAnswers result;
  result.lines = log.line_count;
  size_t unmatched = 0;
  for (Reply& reply : replies) {
    if (result.answers.size() == kAnswersShown || (!reply.answer.found && ++unmatched > kUnmatchedShown)) {
      result.left_out += reply.answer.count;
    } else {
      result.answers.push_back(std::move(reply.answer));
    }
  }
  return result;
}

}  // namespace rdmatrace::rules::saw
