#include "tracer/config/injection.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <optional>
#include <utility>

#include "tracer/api/constants.hpp"
#include "tracer/format/errors.hpp"

namespace rdmatrace::config {
namespace {

using api::Call;
using api::CallId;
using api::Catch;
using format::Convention;

struct Wrapper {
  std::string_view name;
  CallAlias alias;
};

/// What the inline functions and macros of rdma-core's headers turn into.
constexpr Wrapper kWrappers[] = {
    {"ibv_reg_mr", {CallId::ibv_reg_mr_iova2, ArgumentTest::IovaIsAddress}},
    {"ibv_reg_mr_iova", {CallId::ibv_reg_mr_iova2, ArgumentTest::Any}},
    {"ibv_query_gid_ex", {CallId::_ibv_query_gid_ex, ArgumentTest::Any}},
    {"ibv_query_gid_table", {CallId::_ibv_query_gid_table, ArgumentTest::Any}},
    {"ibv_query_comp_cntr_caps", {CallId::_ibv_query_comp_cntr_caps, ArgumentTest::Any}},
    {"ibv_query_device_ex", {CallId::ibv_query_device, ArgumentTest::NoExtendedQuery}},
    {"ibv_create_qp_ex", {CallId::ibv_create_qp, ArgumentTest::ExtendedQpAttr}},
    {"ibv_create_srq_ex", {CallId::ibv_create_srq, ArgumentTest::ExtendedSrqAttr}},
    {"rdma_reg_msgs", {CallId::ibv_reg_mr, ArgumentTest::MessageAccess}},
    {"rdma_reg_msgs", {CallId::ibv_reg_mr_iova2, ArgumentTest::MessageAccess}},
    {"rdma_reg_read", {CallId::ibv_reg_mr, ArgumentTest::ReadAccess}},
    {"rdma_reg_read", {CallId::ibv_reg_mr_iova2, ArgumentTest::ReadAccess}},
    {"rdma_reg_write", {CallId::ibv_reg_mr, ArgumentTest::WriteAccess}},
    {"rdma_reg_write", {CallId::ibv_reg_mr_iova2, ArgumentTest::WriteAccess}},
    {"rdma_dereg_mr", {CallId::ibv_dereg_mr, ArgumentTest::Any}},
    {"rdma_post_recv", {CallId::ibv_post_recv, ArgumentTest::Any}},
    {"rdma_post_recv", {CallId::ibv_post_srq_recv, ArgumentTest::Any}},
    {"rdma_post_recvv", {CallId::ibv_post_recv, ArgumentTest::Any}},
    {"rdma_post_recvv", {CallId::ibv_post_srq_recv, ArgumentTest::Any}},
    {"rdma_post_send", {CallId::ibv_post_send, ArgumentTest::SendOpcode}},
    {"rdma_post_sendv", {CallId::ibv_post_send, ArgumentTest::SendOpcode}},
    {"rdma_post_ud_send", {CallId::ibv_post_send, ArgumentTest::SendOpcode}},
    {"rdma_post_read", {CallId::ibv_post_send, ArgumentTest::ReadOpcode}},
    {"rdma_post_readv", {CallId::ibv_post_send, ArgumentTest::ReadOpcode}},
    {"rdma_post_write", {CallId::ibv_post_send, ArgumentTest::WriteOpcode}},
    {"rdma_post_writev", {CallId::ibv_post_send, ArgumentTest::WriteOpcode}},
};

constexpr int kLargestErrno = 4095;
constexpr int64_t kLongestDelayNs = int64_t{86'400} * 1'000'000'000;

std::string joined(std::initializer_list<std::string_view> parts) {
  std::string text;
  for (const std::string_view part : parts) text += part;
  return text;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at = 0, end = 0; end != std::string_view::npos; at = end + 1) {
    end = text.find(separator, at);
    std::string_view part = text.substr(at, end - at);
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    parts.push_back(part.substr(0, part.find_last_not_of(' ') + 1));
  }
  return parts;
}

std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return upper;
}

/// Takes the number that `text` starts with. 0 if there is none, or it is too large.
uint64_t take_number(std::string_view& text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  text.remove_prefix(end - text.begin());
  return error == std::errc{} ? value : 0;
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool parse_error(std::string_view text, Rule& rule) {
  const std::optional<int> named = format::errno_number(upper_case(text));
  const uint64_t number = named ? *named : take_number(text);
  rule.error = static_cast<int>(number);
  return (named || text.empty()) && number != 0 && number <= kLargestErrno;
}

bool parse_status(std::string_view text, Rule& rule) {
  const std::string wanted = upper_case(text);
  api::kWcStatus.each([&](std::string_view name, int64_t value) {
    if (name == wanted || name == "IBV_WC_" + wanted || wanted == std::to_string(value)) rule.status = value;
  });
  return rule.status != 0;
}

/// With no unit, microseconds, as in strace.
template <int64_t Rule::*Member>
bool parse_delay(std::string_view text, Rule& rule) {
  auto amount = static_cast<double>(take_number(text));
  if (take(text, ".")) {
    for (double place = 0.1; !text.empty() && text.front() >= '0' && text.front() <= '9'; place /= 10) {
      amount += place * (text.front() - '0');
      text.remove_prefix(1);
    }
  }
  amount *= text == "s" ? 1e9 : text == "ms" ? 1e6 : text == "us" || text.empty() ? 1e3 : text == "ns" ? 1 : 0;
  if (amount < 1 || amount > static_cast<double>(kLongestDelayNs)) return false;
  rule.*Member = static_cast<int64_t>(amount);
  return true;
}

bool parse_when(std::string_view text, Rule& rule) {
  When& when = rule.when;
  when.first = take_number(text);
  const bool has_last = take(text, "..");
  when.last = has_last ? take_number(text) : when.first;
  if (take(text, "+")) {
    if (!has_last) when.last = UINT64_MAX;
    if (!text.empty()) when.step = take_number(text);
  }
  return text.empty() && when.first != 0 && when.last >= when.first && when.step != 0;
}

struct Key {
  std::string_view name;
  std::string_view expected;
  bool (*parse)(std::string_view value, Rule& rule);
};

constexpr std::string_view kDelay = "a time of up to a day, such as 500us, 20ms or 1.5s";
constexpr Key kKeys[] = {
    {"error", "an errno such as ENOMEM, or its number", parse_error},
    {"status", "a failing completion status such as RETRY_EXC_ERR, or its number", parse_status},
    {"delay_enter", kDelay, parse_delay<&Rule::delay_enter_ns>},
    {"delay_exit", kDelay, parse_delay<&Rule::delay_exit_ns>},
    {"when", "N, N+, N+STEP or FIRST..LAST, counting from 1", parse_when},
};

// Each of these returns what is wrong, or nothing.

std::string parse_actions(std::span<const std::string_view> parts, Rule& rule) {
  std::array<bool, std::size(kKeys)> seen{};
  for (const std::string_view part : parts) {
    const std::string_view name = part.substr(0, part.find('='));
    const Key* key = std::find_if(std::begin(kKeys), std::end(kKeys), [&](const Key& k) { return k.name == name; });
    if (key == std::end(kKeys))
      return joined({"expected error=, status=, delay_enter=, delay_exit= or when=, not \"", part, "\""});
    if (std::exchange(seen[key - kKeys], true)) return joined({name, "= is given twice"});
    const std::string_view value = part.substr(std::min(name.size() + 1, part.size()));
    if (!key->parse(value, rule)) return joined({name, "= takes ", key->expected, ", not \"", value, "\""});
  }
  const bool acts_on_call = rule.error != 0 || rule.delay_enter_ns != 0 || rule.delay_exit_ns != 0;
  if (!acts_on_call && rule.status == 0) return "it needs error=, status=, delay_enter= or delay_exit=";
  if (acts_on_call && rule.status != 0)
    return "status= counts completions and not calls, so it needs a rule of its own";
  return {};
}

std::string find_aliases(std::string_view name, Rule& rule) {
  for (const Call& row : api::kCalls) {
    if (row.name != name || row.hook.how == Catch::Never) continue;
    if (row.hook.how == Catch::Import) return joined({name, " is a system call; strace can make those fail"});
    rule.aliases.push_back({id_of(row), ArgumentTest::Any});
  }
  for (const Wrapper& wrapper : kWrappers) {
    if (wrapper.name == name) rule.aliases.push_back(wrapper.alias);
  }
  // Which of the two brings a completion is a matter of timing.
  if (rule.status != 0 && (name == "ibv_start_poll" || name == "ibv_next_poll"))
    rule.aliases = {{CallId::ibv_start_poll, ArgumentTest::Any}, {CallId::ibv_next_poll, ArgumentTest::Any}};
  if (!rule.aliases.empty()) return {};
  if (name == "rdma_get_send_comp" || name == "rdma_get_recv_comp")
    return joined({name, " is inline and makes several calls; name ibv_poll_cq or ibv_get_cq_event"});
  for (const api::Untraced& untraced : api::untraced_calls()) {
    if (untraced.name == name) return joined({name, " is not traced (", untraced.reason, ")"});
  }
  return joined({"there is no call \"", name, "\"; `rdmatrace list` names them"});
}

std::string check_call(std::string_view name, const Rule& rule, const Settings& settings) {
  const CallId id = rule.aliases.front().call;
  const Call& row = api::call(id);
  const Convention convention = row.result.convention;
  const bool is_extended_poll = id == CallId::ibv_start_poll || id == CallId::ibv_next_poll;
  if (rule.status != 0 && id != CallId::ibv_poll_cq && !is_extended_poll)
    return joined({name, " brings no completion; status= is for ibv_poll_cq and ibv_start_poll"});
  if (row.hook.how == Catch::Verb && convention == Convention::Void) {
    return joined({name, " can be neither failed nor delayed; name ",
                   id == CallId::ibv_end_poll ? "ibv_start_poll" : "ibv_wr_complete"});
  }
  if (rule.error != 0 && (convention == Convention::Void || convention == Convention::Value))
    return joined({name, " has no way to report an error"});
  if (rule.error == ENOENT && is_extended_poll) return joined({"ENOENT from ", name, " means an empty CQ"});
  if (settings.control_only && row.has(format::kFrequent) && row.hook.how != Catch::Export)
    return joined({name, " is left alone when only control calls are recorded"});
  return {};
}

/// Each name gets a rule, and so a count, of its own.
std::string add_rules(std::string_view text, const Settings& settings, std::vector<Rule>& rules) {
  const std::vector<std::string_view> parts = split(text, ':');
  Rule actions;
  const std::string about_actions = parse_actions(std::span(parts).subspan(1), actions);
  for (const std::string_view name : split(parts.front(), ',')) {
    Rule rule = actions;
    std::string complaint = find_aliases(name, rule);
    if (complaint.empty()) complaint = about_actions;
    if (complaint.empty()) complaint = check_call(name, rule, settings);
    if (!complaint.empty()) return complaint;
    if (rules.size() == kMaxRules) return "there may be " + std::to_string(kMaxRules) + " rules at most";
    rules.push_back(std::move(rule));
  }
  return {};
}

}  // namespace

Injection parse_injection(const Settings& settings) {
  Injection injection;
  for (const std::string_view text : split(settings.inject, ';')) {
    const std::string complaint = text.empty() ? "" : add_rules(text, settings, injection.rules);
    if (!complaint.empty()) return {{}, joined({"bad injection rule \"", text, "\": ", complaint})};
  }
  return injection;
}

}  // namespace rdmatrace::config
