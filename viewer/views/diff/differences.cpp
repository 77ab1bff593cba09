#include "viewer/views/diff/differences.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "viewer/base/text.hpp"

namespace rdmatrace::diff {
namespace {

constexpr size_t kValuesShown = 6;
constexpr size_t kCallsShown = 8;
constexpr size_t kWidestColumn = 36;

/// Two runs of one program differ by less than this. A size is chosen, so any change of it counts.
double least_ratio(Kind kind) { return kind == Kind::Rate ? 1.25 : kind == Kind::Call ? 2 : 1; }

/// How often these are called says how long the program waited, which its rates tell better.
bool counts_waiting(const std::string& call) { return call.ends_with("_poll") || call == "ibv_poll_cq"; }

std::string values_text(const std::set<std::string>& values, const std::set<std::string>& others) {
  std::vector<std::string_view> sorted(values.begin(), values.end());
  std::stable_partition(sorted.begin(), sorted.end(),
                        [&](std::string_view value) { return !others.contains(std::string(value)); });
  const size_t shown = std::min(sorted.size(), kValuesShown);
  return fmt::format("{}{}", fmt::join(std::span(sorted).first(shown), "; "),
                     shown < sorted.size() ? "; and more" : "");
}

std::string measure_text(const Measure& measure) {
  const auto whole = static_cast<int64_t>(std::min(measure.value, 1e18));
  switch (measure.unit) {
    case Measure::Unit::Bytes: return base::size_text(whole);
    case Measure::Unit::BytesPerSecond: return base::size_text(whole) + "/s";
    case Measure::Unit::PerSecond: return fmt::format("{:.{}f}/s", measure.value, measure.value < 10 ? 1 : 0);
    case Measure::Unit::Nanoseconds: return base::duration_text(whole);
    default: return std::to_string(whole);
  }
}

template <class Map>
std::set<Key> keys_of(const Map& a, const Map& b) {
  std::set<Key> keys;
  for (const Map* map : {&a, &b}) {
    for (const auto& [key, value] : *map) keys.insert(key);
  }
  return keys;
}

void compare_facts(const Profile& good, const Profile& bad, std::vector<Difference>& found) {
  const std::set<std::string> none;
  for (const Key& key : keys_of(good.facts, bad.facts)) {
    const auto& before = good.facts.contains(key) ? good.facts.at(key) : none;
    const auto& after = bad.facts.contains(key) ? bad.facts.at(key) : none;
    const bool may_be_unrecorded = key.first == Kind::Setting && ((before.empty() && !good.has_all_settings) ||
                                                                  (after.empty() && !bad.has_all_settings));
    // A run that failed before it connected has no attributes to compare.
    const auto connected = [](const Profile& run) { return run.facts.contains({Kind::Qp, "qp_type"}); };
    const bool is_moot =
        key.first == Kind::Qp && (!connected(good) || !connected(bad)) && before.empty() != after.empty();
    if (before == after || may_be_unrecorded || is_moot) continue;
    Difference& difference = found.emplace_back(Difference{key, {}, {}});
    if (!before.empty()) difference.good = values_text(before, after);
    if (!after.empty()) difference.bad = values_text(after, before);
  }
}

void compare_measures(const Profile& good, const Profile& bad, std::vector<Difference>& found) {
  for (const Key& key : keys_of(good.measures, bad.measures)) {
    if (key.first == Kind::Call && counts_waiting(key.second)) continue;
    const auto before = good.measures.find(key);
    const auto after = bad.measures.find(key);
    Difference difference = {key, {}, {}};
    if (before != good.measures.end()) difference.good = measure_text(before->second);
    if (after != bad.measures.end()) difference.bad = measure_text(after->second);
    if (difference.good && difference.bad && before->second.value > 0 && after->second.value > 0)
      difference.ratio = after->second.value / before->second.value;
    const bool is_small =
        difference.ratio && std::max(*difference.ratio, 1 / *difference.ratio) < least_ratio(key.first);
    if (difference.good != difference.bad && !is_small) found.push_back(std::move(difference));
  }
}

/// How far apart the two sides are. A call that only one run made has no ratio, and tells least.
double weight_of(const Difference& difference) {
  return difference.key.first == Kind::Call && difference.ratio ? std::abs(std::log(*difference.ratio)) : 0;
}

std::string side_text(const Difference& difference, const std::optional<std::string>& side) {
  return side ? base::printable(*side) : difference.key.first == Kind::Setting ? "not set" : "none";
}

}  // namespace

std::vector<Difference> differences(const Profile& good, const Profile& bad) {
  std::vector<Difference> found;
  compare_facts(good, bad, found);
  compare_measures(good, bad, found);
  const auto place = [](const Difference& each) {
    return std::tuple(each.key.first, each.key.second != "diagnosis", -weight_of(each));
  };
  std::ranges::stable_sort(found, {}, place);
  return found;
}

void write_text(base::Terminal& out, const std::vector<Difference>& differences) {
  if (differences.empty())
    return out.line("No difference in failures, settings, attributes, versions, sizes or rates.");
  size_t name_width = 0;
  size_t good_width = std::string_view("GOOD").size();
  for (const Difference& each : differences) {
    name_width = std::max(name_width, std::min(base::printable(each.key.second).size(), kWidestColumn));
    good_width = std::max(good_width, std::min(side_text(each, each.good).size(), kWidestColumn));
  }
  out.line(out.paint(base::Style::Bold, fmt::format("{:9}{:{}}  {:{}}  BAD", "", "", name_width, "GOOD", good_width)));
  size_t calls = 0;
  for (const Difference& each : differences) {
    if (each.key.first == Kind::Call && ++calls > kCallsShown) continue;
    const bool shows_ratio = each.ratio && each.key.first != Kind::Size;
    out.line(fmt::format("{:9}{:{}}  {:{}}  {}{}", name_of(each.key.first), base::printable(each.key.second),
                         name_width, side_text(each, each.good), good_width, side_text(each, each.bad),
                         shows_ratio ? fmt::format(" ({:.3g} times)", each.ratio.value_or(1)) : ""));
  }
  if (calls > kCallsShown)
    out.line(fmt::format("The counts of {} more calls differ; --json has them.", calls - kCallsShown));
}

void write_json(base::Json& json, const std::vector<Difference>& differences) {
  json.object([&] {
    json.key("differences").array([&] {
      for (const Difference& each : differences) {
        json.object([&] {
          json.field("kind", name_of(each.key.first));
          json.field("name", each.key.second);
          json.field("good", each.good);
          json.field("bad", each.bad);
          json.field("ratio", each.ratio);
        });
      }
    });
  });
}

}  // namespace rdmatrace::diff
