#include "viewer/rules/saw/clues.hpp"

#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "tracer/api/events.hpp"
#include "tracer/format/errors.hpp"
#include "viewer/base/text.hpp"
#include "viewer/rules/saw/actions.hpp"

namespace rdmatrace::rules::saw {
namespace {

using glossary::Topic;

constexpr int kLastErrno = 133;

/// What a phrase is a sign of.
enum class Sign {
  Value,
  Wording,
  Signal,
  Complaint,
  Number,
  Errno,
  VendorErr,
  Pid,
  Rank,
  Qp,
  Host,
  Address,
  SignalNumber,
  SrcQp
};

struct Phrase {
  std::string text;
  Sign sign;
  Meaning meaning = {};
  const Wording* wording = nullptr;
};

/// The signs from Number on are labels, whose value is the next word.
constexpr std::pair<Sign, std::string_view> kLabels[] = {
    {Sign::Complaint, "error,errors,err,failed,failure,fail,fatal,unable,couldn t,could not,cannot,warn,timed out"},
    {Sign::Number, "status,error,err,ret,rc,returned,reason,failed with,error code"},
    {Sign::Errno, "errno"},
    {Sign::VendorErr, "vendor err,vendor error,vendor errno,vendor syndrome,vendorerr,vend,syndrom,prov errno"},
    {Sign::Pid, "pid,sending process,killed process"},
    {Sign::Rank, "rank,task,tasks,process name # #"},
    {Sign::Qp, "qp num,qpn,qp,qp number"},
    {Sign::Host, "on node,srun error"},
    {Sign::Address, "si addr,at address,unknown address,segfault at,address,addr"},
    {Sign::SignalNumber, "signal,exitcode"},
    {Sign::SrcQp, "src qp"},
};

/// Every phrase by its first word, so that a line costs one look-up a word.
class Phrases {
 public:
  Phrases() {
    for (int error = 1; error <= kLastErrno; ++error) {
      if (!format::errno_name(error).starts_with('E')) continue;
      add_value(Topic::Errno, error, format::errno_name(error));
      add_value(Topic::Errno, error, std::generic_category().message(error));
    }
    for (const Topic topic : {Topic::Status, Topic::CmEvent, Topic::AsyncEvent, Topic::RejectReason}) {
      for (const glossary::Term& term : glossary::terms(topic)) add_term(term);
    }
    for (int signal = 1; signal <= SIGTERM; ++signal)
      add({spaced(base::signal_name(signal)), Sign::Signal, {std::nullopt, signal, 0}});
    for (const Wording& wording : wordings()) add({std::string(wording.phrase), Sign::Wording, {}, &wording});
    for (const auto& [sign, list] : kLabels) {
      for (size_t at = 0, end = 0; at < list.size(); at = end + 1) {
        end = std::min(list.find(',', at), list.size());
        add({std::string(list.substr(at, end - at)), sign});
      }
    }
  }

  [[nodiscard]] std::span<const Phrase> starting_with(std::string_view word) const {
    const auto found = by_first_word_.find(std::string(word));
    return found != by_first_word_.end() ? std::span(found->second) : std::span<const Phrase>();
  }

 private:
  static std::string spaced(std::string_view text) {
    const Words words(text);
    std::string phrase;
    for (size_t index = 0; index < words.size(); ++index) phrase.append(index == 0 ? "" : " ").append(words[index]);
    return phrase;
  }

  void add(Phrase phrase) {
    const std::string first = phrase.text.substr(0, phrase.text.find(' '));
    by_first_word_[first].push_back(std::move(phrase));
  }

  void add_value(Topic topic, int number, std::string_view text) {
    if (!text.empty()) add({spaced(text), Sign::Value, {topic, number, text.size()}});
  }

  void add_term(const glossary::Term& term) {
    const bool is_routine = (term.topic == Topic::Status && term.number == IBV_WC_SUCCESS) ||
                            (term.topic == Topic::AsyncEvent && !api::is_bad_async_event(term.number)) ||
                            (term.topic == Topic::CmEvent && !api::is_bad_cm_event(term.number) &&
                             term.number != RDMA_CM_EVENT_DISCONNECTED);
    if (is_routine) return;
    add_value(term.topic, term.number, term.name);
    if (term.printed != term.name) add_value(term.topic, term.number, term.printed);
    for (const std::string_view prefix : {"IBV_WC_", "IBV_EVENT_", "RDMA_CM_EVENT_"}) {
      if (term.name.starts_with(prefix)) add_value(term.topic, term.number, term.name.substr(prefix.size()));
    }
  }

  std::unordered_map<std::string, std::vector<Phrase>> by_first_word_;
};

class Parser {
 public:
  explicit Parser(std::string_view line) : words_(line) {}

  Clues parse() && {
    static const Phrases phrases;
    for (size_t index = 0; index < words_.size(); ++index) {
      for (const Phrase& phrase : phrases.starting_with(words_[index])) {
        if (words_.match(index, phrase.text)) take(phrase, index);
      }
      take_prefix(index);
      mentions_reject_ = mentions_reject_ || words_[index].starts_with("rej");
    }
    if (words_.size() == 1) {
      take_number(std::nullopt, 0);
      clues_.vendor_err = words_.number(0);
      clues_.is_bare_number = clues_.vendor_err.has_value();
    }
    take_ending_word();
    if (!clues_.rank && words_.size() > 1 && words_.before(0).empty() && words_.before(1).starts_with(": "))
      clues_.rank = words_.number(0);  // As `srun --label` puts it.
    finish();
    return std::move(clues_);
  }

 private:
  void note_failure_at(size_t index) {
    if (!std::exchange(has_failure_, true)) clues_.offset = words_.offset(index);
  }

  void take_number(std::optional<Topic> topic, size_t index) {
    const uint64_t number = words_.number(index).value_or(0);
    if (number != 0 && number <= kLastErrno) clues_.meanings.push_back({topic, static_cast<int>(number), 1});
  }

  void take_wording(const Wording& wording) {
    if (clues_.wording == nullptr || wording.report < clues_.wording->report) clues_.wording = &wording;
    if (wording.report == Report::Status || wording.report == Report::CmEvent) {
      clues_.meanings.push_back(
          {wording.report == Report::Status ? Topic::Status : Topic::CmEvent, wording.number, wording.phrase.size()});
    }
    if (wording.report == Report::Call) clues_.actions.push_back(action_of(wording.call));
    if (wording.report == Report::Ending && wording.number != 0) clues_.signal = wording.number;
  }

  /// Whether the label at `index` is of something else than it seems, as in "vendor err" and "remote qpn".
  [[nodiscard]] bool is_qualified(size_t index) const {
    constexpr std::string_view kQualifiers[] = {"vendor", "prov", "remote", "peer", "dest", "src", "from", "to"};
    const std::string_view previous = words_[index - 1];
    return std::count(std::begin(kQualifiers), std::end(kQualifiers), previous) != 0 ||
           (previous == "local" && words_[index] == "rank");
  }

  void take(const Phrase& phrase, size_t index) {
    const size_t next = index + 1 + std::count(phrase.text.begin(), phrase.text.end(), ' ');
    const auto keep_first = [&](std::optional<uint64_t>& into) {
      if (!into && !is_qualified(index)) into = words_.number(next);
    };
    if (phrase.sign <= Sign::Complaint) note_failure_at(index);
    switch (phrase.sign) {
      case Sign::Value: clues_.meanings.push_back(phrase.meaning); break;
      case Sign::Wording: take_wording(*phrase.wording); break;
      case Sign::Signal: clues_.signal = phrase.meaning.number; break;
      case Sign::Complaint: clues_.complains = true; break;
      case Sign::Number:
        if (!is_qualified(index)) take_number(std::nullopt, next);
        break;
      case Sign::Errno:
        if (!is_qualified(index)) take_number(Topic::Errno, next);
        break;
      case Sign::VendorErr: keep_first(clues_.vendor_err); break;
      case Sign::Pid: keep_first(clues_.pid); break;
      case Sign::Rank: keep_first(clues_.rank); break;
      case Sign::Qp: keep_first(clues_.qp_num); break;
      case Sign::Host: clues_.host = words_.joined(next, "-._"); break;
      case Sign::Address:
        if (!clues_.fault_address) clues_.fault_address = words_[next] == "nil" ? 0 : words_.number(next, 16);
        break;
      case Sign::SignalNumber:
        // Python gives the signal that ended a process as a negative exit code.
        if (words_.number(next).value_or(NSIG) < NSIG &&
            (phrase.text == "signal" || words_.before(next).ends_with('-')))
          clues_.signal = static_cast<int>(words_.number(next).value_or(0));
        break;
      case Sign::SrcQp: clues_.names_src_qp = true; break;
    }
  }

  /// The marks that libraries and launchers put in front of a message.
  void take_prefix(size_t index) {
    const std::string_view word = words_[index];
    if (!clues_.rank && word.size() > 4 && word.starts_with("rank")) clues_.rank = Words(word.substr(4)).number(0);
    if (!clues_.rank && words_.before(index) == "]<") clues_.rank = words_.number(index - 1);  // "[1,2]<stderr>:"
    if (word.size() == 10 && words_.is_joined(index + 1, ".") && words_[index + 1].size() == 6 && word.front() < '5') {
      const std::optional<uint64_t> seconds = words_.number(index);
      const std::optional<uint64_t> micros = words_.number(index + 1);
      if (seconds && micros) clues_.stamp_ns = static_cast<int64_t>(*seconds * 1'000'000'000 + *micros * 1000);
    }
    if (!clues_.pid && word.front() >= 'a' && !words_.is_joined(index, "-._")) take_host_and_pid(index);
  }

  /// "host:pid:tid" of NCCL and libfabric, "[host:pid :0]" of UCX and "[host:pid]" of Open MPI, but not "file.c:12".
  void take_host_and_pid(size_t index) {
    size_t last = index;
    const std::string_view host = words_.joined(index, "-._", &last);
    const bool is_source = last != index && (words_[last] == "c" || words_[last] == "cc" || words_[last] == "cpp" ||
                                             words_[last] == "h" || words_[last] == "py");
    const bool has_tid = words_.is_joined(last + 2, ":") && words_.number(last + 2);
    if (is_source || !words_.is_joined(last + 1, ":") || words_.is_joined(index, ":") || !words_.number(last + 1) ||
        (!has_tid && !words_.before(index).ends_with('[')))
      return;
    clues_.host = host;
    clues_.pid = words_.number(last + 1);
  }

  /// A shell and srun end a line with the description of the signal: "srun: error: node1: task 2: Killed".
  void take_ending_word() {
    constexpr std::pair<std::string_view, int> kWords[] = {
        {"killed", SIGKILL}, {"aborted", SIGABRT}, {"terminated", SIGTERM}};
    const size_t last = words_.size() - 1;
    for (const auto& [word, signal] : kWords) {
      if (words_[last] == word && (last == 0 || words_.before(last) == ": " || words_.number(last - 1)))
        clues_.signal = signal;
    }
  }

  void finish() {
    std::vector<Meaning>& meanings = clues_.meanings;
    // The texts of reject reasons are common words, such as "timeout".
    if (!mentions_reject_)
      std::erase_if(meanings, [](const Meaning& each) { return each.topic == Topic::RejectReason; });
    if (clues_.reports(Report::Completion)) {
      for (Meaning& each : meanings) each.topic = each.topic.value_or(Topic::Status);
    }
    std::stable_sort(meanings.begin(), meanings.end(),
                     [](const Meaning& a, const Meaning& b) { return a.weight > b.weight; });
    if (meanings.size() > kMeaningsKept) meanings.resize(kMeaningsKept);
    for (std::string& action : actions_in(words_)) clues_.actions.push_back(std::move(action));
    clues_.is_about_ending = clues_.signal != 0 || clues_.reports(Report::Ending);
    if (clues_.signal != SIGSEGV) clues_.fault_address.reset();
    if (clues_.vendor_err == 0 || clues_.vendor_err > UINT32_MAX) clues_.vendor_err.reset();
    if (clues_.pid == 0) clues_.pid.reset();  // mpirun prints "PID 0" when it no longer knows.
  }

  static constexpr size_t kMeaningsKept = 8;

  Words words_;
  Clues clues_;
  bool has_failure_ = false;
  bool mentions_reject_ = false;
};

}  // namespace

bool Clues::tells_of_failure() const {
  const bool has_value =
      std::any_of(meanings.begin(), meanings.end(), [](const Meaning& each) { return each.weight > 1; });
  return wording != nullptr || is_about_ending || has_value || (vendor_err && !is_bare_number) ||
         (complains && (!meanings.empty() || !actions.empty()));
}

std::string Clues::key() const {
  constexpr uint64_t kNone = UINT64_MAX;
  std::string key = fmt::format("{} {} {} {} {} {}", wording != nullptr ? wording->phrase : "", signal, host,
                                pid.value_or(kNone), rank.value_or(kNone), qp_num.value_or(kNone));
  for (const Meaning& each : meanings)
    key += fmt::format(" {}:{}", static_cast<int>(each.topic.value_or(Topic::Rule)), each.number);
  if (vendor_err) key += fmt::format(" vendor_err {}", *vendor_err);
  for (const std::string& action : actions) key.append(" ").append(action);
  return key;
}

Clues clues_in(std::string_view line) { return Parser(line).parse(); }

}  // namespace rdmatrace::rules::saw
