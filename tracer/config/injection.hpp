// The rules of RDMATRACE_INJECT, in strace's syntax: CALL[,CALL...]:ACTION[:ACTION...][:when=WHEN], joined by ';'.
#pragma once

#include <string>
#include <vector>

#include "tracer/api/calls.hpp"
#include "tracer/config/settings.hpp"

namespace rdmatrace::config {

inline constexpr size_t kMaxRules = 64;

/// The test of a call's arguments that tells whether a certain inline wrapper made the call.
enum class ArgumentTest : uint8_t {
  Any,
  IovaIsAddress,
  ExtendedQpAttr,
  ExtendedSrqAttr,
  NoExtendedQuery,
  MessageAccess,
  ReadAccess,
  WriteAccess,
  SendOpcode,
  ReadOpcode,
  WriteOpcode,
};

/// A traced call that the name in a rule stands for: ibv_reg_mr may reach us as ibv_reg_mr_iova2, for example.
struct CallAlias {
  api::CallId call;
  ArgumentTest test;
};

/// Which calls a rule applies to, counting from 1.
struct When {
  uint64_t first = 1;
  uint64_t last = UINT64_MAX;
  uint64_t step = 1;

  [[nodiscard]] bool includes(uint64_t count) const {
    return count >= first && count <= last && (count - first) % step == 0;
  }
};

struct Rule {
  std::vector<CallAlias> aliases;
  When when;  // Of calls; with `status`, of completions.
  int error = 0;
  uint32_t status = 0;
  int64_t delay_enter_ns = 0;
  int64_t delay_exit_ns = 0;
};

struct Injection {
  std::vector<Rule> rules;  // None if there is a complaint.
  std::string complaint;
};

/// Reads `settings.inject`, and checks it against the table of calls and the other settings.
Injection parse_injection(const Settings& settings);

}  // namespace rdmatrace::config
