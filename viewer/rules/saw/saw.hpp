// `diagnose --saw` and `--saw-file`: from a message that the user saw to the finding that accounts for it.
#pragma once

#include "viewer/rules/saw/answer.hpp"
#include "viewer/rules/saw/log.hpp"
#include "viewer/rules/saw/search.hpp"

namespace rdmatrace::rules::saw {

/// What the user asked about.
struct Questions {
  Questions(const std::optional<std::string>& text, const std::optional<Log>& saved_log);

  /// The address in the first crash line, such as those of UCX, Open MPI, the JVM and the kernel.
  [[nodiscard]] std::optional<uint64_t> fault_address() const;
  [[nodiscard]] bool any() const { return line || log != nullptr; }

  std::optional<Line> line;
  const Log* log;
};

struct Reply {
  Answer answer;
  const Finding* finding = nullptr;  // The one that the answer's `rule` is of.
};

Reply answer_line(const Context& context, Search& search, const Line& line);

LogAnswers answer_log(const Context& context, Search& search, const Log& log);

}  // namespace rdmatrace::rules::saw
