#include "viewer/model/peer_name.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "viewer/base/error.hpp"
#include "viewer/base/text.hpp"

namespace rdmatrace::model {
namespace {

constexpr size_t kLongestPeerName = 300;
constexpr size_t kPeersListed = 4;

/// An IP address has many spellings. Any other text stays as it is.
std::string usual_spelling(const std::string& address) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  // A bare number would pass for an IPv4 address.
  if (address.find_first_of(".:") == std::string::npos || getaddrinfo(address.c_str(), nullptr, &hints, &found) != 0)
    return address;
  const Endpoint parsed = Endpoint::of_socket({reinterpret_cast<const char*>(found->ai_addr), found->ai_addrlen});
  freeaddrinfo(found);
  return parsed.address;
}

}  // namespace

PeerName::PeerName(std::string_view typed) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = std::min(typed.find_first_not_of(kSpace), typed.size());
  text_ = typed.substr(first, typed.find_last_not_of(kSpace) + 1 - first);
  if (text_.empty() || text_.size() > kLongestPeerName)
    throw InputError("expected an address, with or without its port, or a rank, pid or host");
  // The diagnosis writes "ADDRESS port N" too. The last colon of an IPv6 address without brackets is its own.
  constexpr std::string_view kPortWord = " port ";
  const bool has_port = std::ranges::count(text_, ':') == 1 || text_.find("]:") != std::string::npos;
  const size_t split = has_port ? text_.rfind(':') : text_.find(kPortWord);
  std::string address = text_.substr(0, split);
  std::erase_if(address, [](char c) { return c == '[' || c == ']'; });
  endpoint_.address = usual_spelling(address);
  if (split == std::string::npos) return;
  const char* end = text_.data() + text_.size();
  const auto [stop, error] =
      std::from_chars(text_.data() + split + (has_port ? 1 : kPortWord.size()), end, endpoint_.port.emplace());
  if (error != std::errc{} || stop != end) throw InputError("expected a port from 0 to 65535 after the address");
}

bool PeerName::matches(const Process& peer) const {
  const read::ProcessInfo& info = peer.info();
  const auto is = [&](std::string_view kind, int64_t number) {
    return text_ == std::to_string(number) || text_ == fmt::format("{} {}", kind, number);
  };
  return strcasecmp(text_.c_str(), info.host.c_str()) == 0 || is("pid", info.pid) ||
         (info.rank && is("rank", *info.rank));
}

bool PeerName::matches(const Endpoint& end) const {
  return end.address == endpoint_.address && (!endpoint_.port || endpoint_ == end);
}

bool PeerName::matches(const Connection& connection) const {
  return matches(connection.peer) || (connection.peer_process != nullptr && matches(*connection.peer_process));
}

bool PeerName::matches(const Qp& qp) const {
  return (qp.connection != nullptr && matches(*qp.connection)) || (qp.path && Endpoint::of(*qp.path) == endpoint_) ||
         (qp.peer != nullptr && matches(*qp.peer->process));
}

void PeerName::require_in(const Job& job) const {
  std::set<std::string> others;
  for (const Process& process : job.processes()) {
    for (const Connection& connection : process.connections) {
      if (matches(connection)) return;
      if (others.size() < kPeersListed) others.insert(connection.peer.text());
    }
    if (std::ranges::any_of(process.qps, [&](const auto& qp) { return matches(*qp); })) return;
  }
  throw InputError(fmt::format("no connection or QP has the peer {}; give a rank, pid, host or address{}",
                               base::printable(text_),
                               others.empty() ? "" : fmt::format(", such as {}", fmt::join(others, ", "))));
}

}  // namespace rdmatrace::model
