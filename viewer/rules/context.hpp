// What every rule is given, and the phrases that they share. Each phrase is safe to print.
#pragma once

#include <fmt/core.h>

#include "viewer/describe/values.hpp"
#include "viewer/rules/finding.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::rules {

using base::count_text;
using base::hex_text;
using describe::object_name;
using model::Call;
using model::Moment;
using model::Process;
using model::Qp;
using model::Time;
using model::Work;
using read::CallId;
using read::ObjectId;
using read::ObjectKind;
using read::Value;
using Verdict = std::optional<Finding>;

inline constexpr Time kMillisecond = 1'000'000;
inline constexpr Time kSecond = 1000 * kMillisecond;

struct Context {
  const model::Job& job;
  symbols::Symbolizer& symbolizer;
  std::optional<uint64_t> fault_address;  // From a crash line that the user gave.

  /// "connect_all (client.c:88)".
  [[nodiscard]] std::string where(const Process& process, Moment moment) const;
  /// "0.210 s", as `show` counts time.
  [[nodiscard]] std::string when(Time time) const;
  /// "at 0.210 s in connect_all (client.c:88)".
  [[nodiscard]] std::string when_and_where(const Process& process, Moment moment) const;
};

/// The first of `rules` that has a verdict.
template <class Rules, class... Arguments>
Verdict first_verdict(const Rules& rules, const Arguments&... arguments) {
  for (const auto& rule : rules) {
    if (Verdict verdict = rule(arguments...)) return verdict;
  }
  return std::nullopt;
}

std::string process_text(const Process& process);
/// "qp#1 (0x11)".
std::string qp_text(const Qp& qp);
/// The same, with its process if that is not the one that `seen_from` is in.
std::string qp_text(const Qp& qp, const Qp& seen_from);
/// "RC".
std::string type_text(int qp_type);
/// "RTR".
std::string state_text(int qp_state);
/// "the RDMA_WRITE with wr_id 7", or "the receive with wr_id 8".
std::string work_text(const Work& work);
/// "ENOMEM", or "no errno".
std::string error_text(int error);
/// "ENOMEM ("Cannot allocate memory")".
std::string printed_error_text(int error);
/// "IBV_WC_RETRY_EXC_ERR (status 12)".
std::string status_text(uint32_t status);
/// "65536 bytes (64 KiB)".
std::string bytes_text(uint64_t bytes);
/// "ibv_dealloc_pd(pd#1)".
std::string call_text(const Call& call);
/// "GID ::ffff:192.0.2.1", or "LID 3".
std::string path_text(const model::Path& path);
/// "port 1 of mlx5_0 (eth2) on node7".
std::string port_text(const Process& process, ObjectId context, uint32_t port);
/// "a, b and c".
std::string list_text(const std::vector<std::string>& items);
/// The sentence that says what the process last did.
std::string last_action_text(const Context& context, const Process& process);

/// 0 if `path_mtu` is no enum ibv_mtu.
uint64_t mtu_bytes(uint64_t path_mtu);
std::vector<uint64_t> stack_in(const read::KeptValue& evidence);
/// For Finding::identity.
std::string identity_of(const void* thing);

}  // namespace rdmatrace::rules
