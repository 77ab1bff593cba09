#include "viewer/rules/requests/failed_request.hpp"

#include <algorithm>

namespace rdmatrace::rules {

bool FailedRequest::is_any(std::initializer_list<uint32_t> statuses) const {
  return status && std::count(statuses.begin(), statuses.end(), *status) != 0;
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

}  // namespace rdmatrace::rules
