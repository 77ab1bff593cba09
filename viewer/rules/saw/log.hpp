// Reads a saved log, and keeps the few different lines that tell of a failure.
#pragma once

#include "viewer/rules/saw/clues.hpp"

namespace rdmatrace::rules::saw {

struct Line {
  std::string text;  // Safe to print, and shortened if it was long.
  Clues clues;
  uint64_t number = 0;  // Of the first line with these clues, from 1.
  uint64_t count = 1;
};

struct Log {
  uint64_t line_count = 0;
  std::vector<Line> lines;
};

/// "-" is standard input. Throws InputError.
Log read_log(const std::string& path);

}  // namespace rdmatrace::rules::saw
