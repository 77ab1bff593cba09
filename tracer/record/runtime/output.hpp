// The few lines that the recorder writes outside its trace. None of them blocks, raises a signal or keeps a
// descriptor.
#pragma once

#include <string>
#include <string_view>

namespace rdmatrace::record {

/// Says what went wrong with tracing. A process writes each different warning once, and 16 at most.
void warn(std::string_view message);

/// Writes one line to standard error, after our name.
void say(std::string_view message);

/// The text of an errno value, in English.
std::string error_text(int error);

// Each of these takes a whole line.

/// `fd` is standard output or error. Nothing is written if the program has since made it lead to another file.
void write_to_stream(int fd, std::string_view line);
void append_to_file(const std::string& path, std::string_view line);
void send_to_syslog(std::string_view line);

}  // namespace rdmatrace::record
