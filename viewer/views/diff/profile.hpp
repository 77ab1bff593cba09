// What can be compared between two runs. It holds no pid, address or key, since those differ in any two runs.
#pragma once

#include <map>
#include <set>
#include <string>

#include "viewer/model/job.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::diff {

/// The most telling first: what went wrong, then what can have caused it, then how it showed.
enum class Kind { Failure, Qp, Setting, Device, Version, Size, Rate, Call, Command };

std::string_view name_of(Kind kind);

using Key = std::pair<Kind, std::string>;

struct Measure {
  enum class Unit { Count, Bytes, BytesPerSecond, PerSecond, Nanoseconds };
  double value = 0;
  Unit unit = Unit::Count;
};

/// Its strings are untrusted.
struct Profile {
  std::map<Key, std::set<std::string>> facts;  // The values that any process or QP had.
  std::map<Key, Measure> measures;
  bool has_all_settings = true;  // Traces of version 1 have only a few.
};

Profile profile_of(std::span<const read::Trace* const> traces, symbols::Symbolizer& symbolizer);

}  // namespace rdmatrace::diff
