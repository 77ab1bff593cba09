#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {

bool FailedRequest::is_any(std::initializer_list<uint32_t> statuses) const {
  return status && std::ranges::count(statuses, *status) != 0;
}

const model::QpFailure* FailedRequest::peers_failure() const {
  const model::QpFailure* theirs = qp.peer != nullptr ? qp.peer->failure.get() : nullptr;
  if (theirs == nullptr) return nullptr;
  // A send may be polled at any time after it has failed.
  const Time began = theirs->work && !theirs->work->is_receive ? theirs->work->posted.time : theirs->first_time;
  return began < noticed_at_peer() + kLateNotice ? theirs : nullptr;
}

std::vector<std::pair<const Qp*, Time>> FailedRequest::ends() const {
  if (qp.peer == nullptr) return {{&qp, noticed}};
  return {{&qp, noticed}, {qp.peer, peers_failure() != nullptr ? peers_failure()->polled.time : noticed_at_peer()}};
}

Time FailedRequest::earliest_try() const {
  if (is_any({IBV_WC_WR_FLUSH_ERR})) return noticed;
  // A program may poll long after the failure, so the time of the post says more than that of the poll.
  const Time began = post_time().value_or(noticed - retries_of(qp).longest_wait());
  return std::max(began, qp.sends.last_success);
}

Retries retries_of(const Qp& qp) {
  constexpr Time kTimeoutUnit = 4096;
  constexpr unsigned kUsualTimeout = 14;
  const unsigned timeout = std::min<unsigned>(qp.timeout.value_or(kUsualTimeout), 31);
  const Time nominal = kTimeoutUnit << timeout;
  const glossary::Provider& provider = qp.process->provider(qp.context);
  return {nominal, provider.timeout_factor * kTimeoutUnit << std::max(timeout, provider.least_timeout),
          qp.retry_cnt.value_or(7) + 1, qp.timeout == 0 || (qp.retry_cnt == 7 && provider.retries_for_ever)};
}

std::string retries_text(const Qp& qp) {
  const Retries retries = retries_of(qp);
  if (qp.timeout == 0) return "timeout is 0, so the QP waits for an acknowledgement for ever";
  if (retries.is_endless) return "retry_cnt is 7, so on this device the QP tries again for ever";
  return fmt::format("timeout {} and retry_cnt {} give {} tries of {} each{}", qp.timeout.value_or(0),
                     retries.tries - 1, retries.tries, duration_text(retries.shortest_try),
                     retries.longest_try != retries.shortest_try
                         ? ", which a ConnectX card may stretch to " + duration_text(retries.longest_try)
                         : "");
}

Verdict explain_request(const Context& context, FailureKind kind, const FailedRequest& failed) {
#define REQUEST(function, kinds, text) \
  if (Verdict verdict = ((kinds)&kind) != 0 ? function(context, failed) : std::nullopt) return verdict;
#include "viewer/rules/engine/requirements.def"
  return std::nullopt;
}

Verdict certain_fault(const Context& context, FailureKind kind, const FailedRequest& failed) {
  Verdict verdict = explain_request(context, kind, failed);
  if (!verdict || verdict->likely) return std::nullopt;
  if (!verdict->culprits && verdict->has(kOwnFault)) verdict->culprits = Processes{failed.qp.process};
  return verdict;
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
