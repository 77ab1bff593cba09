#include "preload/inject/schedule.hpp"

#include <infiniband/verbs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::preload {
namespace {

using api::CallId;
using config::ArgumentTest;

RDMATRACE_PER_PROCESS std::array<std::atomic<uint64_t>, config::kMaxRules> counts{};

/// The call will not be made if a rule applies, so nothing vouches for its pointers.
template <class T, class Test>
bool points_to(uint64_t word, const Test& test) {
  auto* pointer = reinterpret_cast<T*>(word);
  return record::is_readable(pointer, sizeof(T)) && test(*pointer);
}

bool matches(const config::CallAlias& alias, const api::Words& words) {
  const auto has_access = [&](uint32_t remote) {
    return static_cast<uint32_t>(words[alias.call == CallId::ibv_reg_mr ? 3 : 4]) == (IBV_ACCESS_LOCAL_WRITE | remote);
  };
  const auto has_opcode = [&](ibv_wr_opcode opcode) {
    return points_to<ibv_send_wr>(words[1], [&](const ibv_send_wr& wr) { return wr.opcode == opcode; });
  };
  // The wrappers pass their extended struct for the plain one, with the PD that is in it.
  const auto* pd = reinterpret_cast<ibv_pd*>(words[0]);
  switch (alias.test) {
    case ArgumentTest::Any: return true;
    case ArgumentTest::IovaIsAddress: return words[1] == words[3];
    case ArgumentTest::ExtendedQpAttr:
      return points_to<ibv_qp_init_attr_ex>(
          words[1], [&](const auto& attr) { return attr.comp_mask == IBV_QP_INIT_ATTR_PD && attr.pd == pd; });
    case ArgumentTest::ExtendedSrqAttr:
      return points_to<ibv_srq_init_attr_ex>(words[1], [&](const auto& attr) {
        return (attr.comp_mask & ~IBV_SRQ_INIT_ATTR_TYPE) == IBV_SRQ_INIT_ATTR_PD && attr.pd == pd;
      });
    case ArgumentTest::NoExtendedQuery:
      return points_to<ibv_context>(
          words[0], [](ibv_context& context) { return verbs_get_ctx_op(&context, query_device_ex) == nullptr; });
    case ArgumentTest::MessageAccess: return has_access(0);
    case ArgumentTest::ReadAccess: return has_access(IBV_ACCESS_REMOTE_READ);
    case ArgumentTest::WriteAccess: return has_access(IBV_ACCESS_REMOTE_WRITE);
    case ArgumentTest::SendOpcode: return has_opcode(IBV_WR_SEND);
    case ArgumentTest::ReadOpcode: return has_opcode(IBV_WR_RDMA_READ);
    case ArgumentTest::WriteOpcode: return has_opcode(IBV_WR_RDMA_WRITE);
  }
  return false;
}

/// Counts on each rule that names the call, and calls apply(rule) for those whose turn it is.
template <class Apply>
void count(CallId call, const api::Words& arguments, bool is_completion, const Apply& apply) {
  const std::vector<config::Rule>& rules = record::environment().rules;
  const auto is_meant = [&](const config::CallAlias& alias) { return alias.call == call && matches(alias, arguments); };
  for (size_t index = 0; index < rules.size(); ++index) {
    const config::Rule& rule = rules[index];
    if ((rule.status != 0) != is_completion || std::none_of(rule.aliases.begin(), rule.aliases.end(), is_meant))
      continue;
    if (rule.when.includes(counts[index].fetch_add(1, std::memory_order_relaxed) + 1)) apply(rule);
  }
}

}  // namespace

bool has_rule_for(CallId call) {
  for (const config::Rule& rule : record::environment().rules) {
    for (const config::CallAlias& alias : rule.aliases) {
      if (alias.call == call) return true;
    }
  }
  return false;
}

Fault count_call(CallId call, const api::Words& arguments) {
  Fault fault;
  count(call, arguments, false, [&](const config::Rule& rule) {
    if (fault.error == 0) fault.error = rule.error;
    fault.delay_enter_ns += rule.delay_enter_ns;
    fault.delay_exit_ns += rule.delay_exit_ns;
  });
  return fault;
}

uint32_t count_completion(CallId poll) {
  uint32_t status = 0;
  count(poll, {}, true, [&](const config::Rule& rule) { status = status != 0 ? status : rule.status; });
  return status;
}

void delay(int64_t duration_ns) {
  if (duration_ns == 0) return;
  const record::KeepErrno keep;
  const int64_t end_ns = record::clock_ns(CLOCK_MONOTONIC) + duration_ns;
  const timespec end = {end_ns / record::kSecondNs, end_ns % record::kSecondNs};
  while (syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &end, nullptr) != 0 && errno == EINTR) {
  }
}

}  // namespace rdmatrace::preload
