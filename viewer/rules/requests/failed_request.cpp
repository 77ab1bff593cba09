#include "viewer/rules/requests/failed_request.hpp"

#include <algorithm>

#include "viewer/glossary/providers.hpp"

namespace rdmatrace::rules {

bool FailedRequest::is_any(std::initializer_list<uint32_t> statuses) const {
  return status && std::count(statuses.begin(), statuses.end(), *status) != 0;
}

Time FailedRequest::earliest_try() const {
  if (is_any({IBV_WC_WR_FLUSH_ERR})) return noticed;
  const Retries retries = retries_of(qp);
  // A program may poll long after the failure, so the time of the post says more than that of the poll.
  const Time began = post_time().value_or(noticed - retries.tries * retries.longest_try);
  return std::max(began, qp.sends.last_success);
}

Retries retries_of(const Qp& qp) {
  constexpr Time kTimeoutUnit = 4096;
  constexpr unsigned kUsualTimeout = 14;
  const unsigned timeout = std::min<unsigned>(qp.timeout.value_or(kUsualTimeout), 31);
  const Time nominal = kTimeoutUnit << timeout;
  const glossary::Provider& provider = qp.process->provider(qp.context);
  return {nominal, provider.timeout_factor * kTimeoutUnit << std::max(timeout, provider.least_timeout),
          qp.retry_cnt.value_or(7) + 1};
}

std::string as_clause(std::string_view sentence) {
  std::string clause(sentence.substr(0, sentence.size() - (sentence.ends_with('.') ? 1 : 0)));
  // A word such as "QP" keeps its capital.
  if (clause.size() > 1 && std::isupper(clause[1]) == 0) clause[0] = static_cast<char>(std::tolower(clause[0]));
  return clause;
}

Verdict explain_request(const Context& context, FailureKind kind, const FailedRequest& failed) {
  struct Hook {
    Verdict (*function)(const Context&, const FailedRequest&);
    uint32_t kinds;
  };
  static constexpr Hook kHooks[] = {
#define REQUEST(function, kinds) {function, kinds},
#include "viewer/rules/engine/rules.def"
  };
  for (const Hook& hook : kHooks) {
    if (Verdict verdict = (hook.kinds & kind) != 0 ? hook.function(context, failed) : std::nullopt) return verdict;
  }
  return std::nullopt;
}

Verdict any_broken_requirement(const Context& context, const FailedRequest& failed) {
  const bool is_send = failed.work != nullptr && !failed.work->is_receive;
  const FailedRequest without_status = {failed.qp, failed.work, std::nullopt, failed.noticed, failed.destination};
  Verdict verdict = is_send ? explain_request(context, kOutstanding, without_status) : bad_set_up(context, failed);
  if (!verdict || verdict->likely) return std::nullopt;
  verdict->likely = true;
  verdict->evidence.emplace_back("this mistake is certain, but it usually shows in another way");
  return verdict;
}

}  // namespace rdmatrace::rules
