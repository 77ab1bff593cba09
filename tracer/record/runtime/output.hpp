// The few lines that the recorder writes outside its trace. None of them blocks, raises a signal or keeps a
// descriptor.
#pragma once

#include <string>
#include <string_view>

namespace rdmatrace::record {

/// Says what went wrong with tracing. Only a process's first warning is written.
void warn(std::string_view message);

/// Writes one line to standard error, after our name.
void say(std::string_view message);

/// The text of an errno value, in English.
std::string error_text(int error);

/// Each takes a whole line. The first writes only if descriptor 2 is still what the program started with.
void write_to_stderr(std::string_view line);
void append_to_file(const std::string& path, std::string_view line);
void send_to_syslog(std::string_view line);

}  // namespace rdmatrace::record
