// What differs between a good run and a bad one, as text and as JSON.
#pragma once

#include "viewer/base/json.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/views/diff/profile.hpp"

namespace rdmatrace::diff {

/// Its strings are untrusted. A side that lacks the thing has no text.
struct Difference {
  Key key;
  std::optional<std::string> good;
  std::optional<std::string> bad;
  std::optional<double> ratio = {};  // Of a measure that both have: the bad over the good.
};

/// The most telling first.
std::vector<Difference> differences(const Profile& good, const Profile& bad);

void write_text(base::Terminal& out, const std::vector<Difference>& differences);
void write_json(base::Json& json, const std::vector<Difference>& differences);

}  // namespace rdmatrace::diff
