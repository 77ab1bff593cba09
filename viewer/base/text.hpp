// Numbers, times and untrusted strings as text. Every result is safe to print.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rdmatrace::base {

/// "0x1f", or "0".
std::string hex_text(uint64_t number);
/// Two hex digits a byte.
std::string bytes_text(std::string_view bytes);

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
std::string wall_text(int64_t ns_since_epoch);
std::string signal_name(int signal);

}  // namespace rdmatrace::base
