// What `diagnose --saw` and `--saw-file` give.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rdmatrace::model {
struct Process;
}

namespace rdmatrace::rules {

/// Where a message that the user saw came from. Its text is safe to print.
struct Answer {
  std::string question;
  std::string value;  // What the message was taken to mean, such as "ENOSPC". Empty if nothing.
  std::string answer;
  bool found = false;
  bool is_cause = false;
  bool likely = false;                      // The traces suggest where it came from, without showing it.
  std::string_view rule;                    // The id of the finding that it belongs to, if any.
  const model::Process* process = nullptr;  // The process that the message is about, if that is known.

  // For a line of a log.
  uint64_t line = 0;
  uint64_t count = 1;  // Lines that have this answer, apart from the process.
};

struct LogAnswers {
  uint64_t lines = 0;
  std::vector<Answer> answers;  // The root cause's first.
  uint64_t left_out = 0;        // Further lines that report a failure.
};

}  // namespace rdmatrace::rules
