// How each kind of value is written for people. Every result is safe to print.
#pragma once

#include <string>
#include <string_view>

#include "viewer/read/clock.hpp"
#include "viewer/read/value.hpp"

namespace rdmatrace::read {

class Trace;
struct Event;

/// "qp#3", or "NULL".
std::string object_name(ObjectId id);
/// As an IPv6 address.
std::string gid_text(const Gid& gid);
/// "10.0.0.1:7174" or "[fe80::1]:7174", from a struct sockaddr.
std::string socket_address_text(std::string_view bytes);
/// "0x1f", or "0".
std::string hex_text(uint64_t number);
/// Two hex digits a byte.
std::string bytes_text(std::string_view bytes);

/// One of this build's tables, in the form in which a trace carries its own.
const EnumType& enum_type(const api::Constants& constants);
/// The number itself if it has no name.
std::string constant_name(const EnumType& type, int64_t value);
std::string constant_name(const api::Constants& constants, int64_t value);
/// "A|B|0x40", or "0".
std::string flags_text(const EnumType& type, uint64_t flags);
std::string flags_text(const api::Constants& constants, uint64_t flags);

std::string value_text(const Value& value);
/// What stands between a call's parentheses: its parameters, without the details.
std::string arguments_text(const Value& args);
/// What follows its result: what is new about its object, then any other detail by name. Each starts with a space.
std::string details_text(const Value& args);

/// Why a failed call failed: "ENOMEM", "EAI_NONAME", or "unknown" if it did not say.
std::string error_name(const Event& event);
/// "qp#3", "0", "-1 ENOMEM", "NULL EMFILE", or "?" if it did not return. Empty if it returns nothing.
std::string result_text(const Event& event);

/// Valid UTF-8 in which control characters, direction marks and stray bytes are escapes such as \x1b.
std::string printable(std::string_view text);
/// The length of the UTF-8 character that `text` starts with, or 0 if it is malformed.
size_t utf8_length(std::string_view text);
/// `word` as a POSIX shell needs it.
std::string shell_word(std::string_view word);
/// What follows the last slash.
std::string_view base_name(std::string_view path);

/// "100 B", "64 KiB", "1.5 GiB".
std::string size_text(uint64_t bytes);
/// "850 ns", "12.3 us", "4.5 ms", "2.1 s", "3 min 20 s".
std::string duration_text(int64_t ns);
/// "1 trace", "2 traces". The plural adds "es" after an s.
std::string count_text(uint64_t count, std::string_view noun);
/// "2026-03-01 14:05:09.123456", in the viewer's time zone.
std::string wall_text(Time time);
std::string signal_name(int signal);

/// "rank 3 (node7, pid 4411)", or "rping (pid 4411)".
std::string process_name(const Trace& trace);
/// "exited with 0", "killed by SIGSEGV at address 0x34", "still running" and the like.
std::string ending_text(const Trace& trace);

}  // namespace rdmatrace::read
