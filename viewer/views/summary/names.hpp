// Short names for tables. Every result is safe to print.
#pragma once

#include "viewer/views/summary/summary.hpp"

namespace rdmatrace::summary {

/// "rank 3", or "pid 4411".
std::string short_name(const read::Trace& trace);
inline std::string short_name(const model::Process& process) { return short_name(*process.trace); }
/// "ranks 0-1, 3" or "pids 17, 19" in at most that many ranges. One process has its full name.
std::string processes_text(const Processes& processes, size_t most_ranges);
/// "IBV_WR_SEND", or "RECV".
std::string opcode_name(Opcode opcode);
/// A constant without its first two words: "SEND" for IBV_WR_SEND.
std::string brief(const std::string& constant);
/// "qp" for "qp#3".
std::string kind_name(read::ObjectId id);
/// "rank 4 qp#2", or its number and address if it was not traced. Empty if there is none.
std::string peer_text(const model::Qp& qp);
/// Where it sends: "10.0.0.2", "fe80::1" or "LID 7". Empty if it is not connected.
std::string address_text(const model::Qp& qp);
/// "1.5 GiB/s", and "25.0 k/s". An unknown rate is "?".
std::string byte_rate_text(std::optional<double> rate);
std::string rate_text(std::optional<double> rate);
/// The command line, as a shell would take it.
std::string command_text(const read::Trace& trace);
/// As base::duration_text, for a number that may be anything.
std::string latency_text(uint64_t ns);
/// At most that many characters, the last three of them dots if any were cut.
std::string clipped(std::string text, size_t width);
/// In characters.
size_t width_of(std::string_view text);

}  // namespace rdmatrace::summary
