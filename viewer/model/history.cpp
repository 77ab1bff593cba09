#include "viewer/model/history.hpp"

#include <cmath>

namespace rdmatrace::model {
namespace {

using read::Time;

constexpr Time kFinestSpanNs = 100'000'000;

}  // namespace

Traffic Traffic::from(const format::TrafficTotals& totals) {
  Traffic traffic;
  for (size_t i = 0; i < totals.size(); ++i) traffic.*kCounters[i] = totals[i];
  return traffic;
}

Traffic& Traffic::operator+=(const Traffic& other) {
  for (const auto counter : kCounters) this->*counter += other.*counter;
  return *this;
}

Traffic Traffic::operator-(const Traffic& other) const {
  Traffic rest = *this;
  for (const auto counter : kCounters) rest.*counter -= std::min(rest.*counter, other.*counter);
  return rest;
}

Traffic History::between(Time from, Time until) const {
  Traffic sum;
  auto span = std::partition_point(spans_.begin(), spans_.end(), [&](const Span& each) { return each.until < from; });
  for (; span != spans_.end() && span->from <= until; ++span) {
    const Time inside = std::min(span->until, until) - std::max(span->from, from);
    if (inside == span->until - span->from) {
      sum += span->moved;
      continue;
    }
    const long double share = static_cast<long double>(std::max<Time>(inside, 0)) / (span->until - span->from);
    for (const auto counter : Traffic::kCounters)
      sum.*counter += static_cast<uint64_t>(std::round(share * span->moved.*counter));
  }
  return sum;
}

void History::add(Time time, const Traffic& moved) {
  if (empty() || time - spans_.back().from >= kFinestSpanNs) return append({time, time, moved});
  spans_.back().until = std::max(spans_.back().until, time);
  spans_.back().moved += moved;
}

void History::append(Span span) {
  if (span.moved == Traffic{}) return;
  span.from = std::max(span.from, last());
  span.until = std::max(span.until, span.from);
  spans_.push_back(span);
}

void History::confine(Time from, Time until) {
  for (Span& span : spans_) {
    span.from = std::clamp(span.from, from, std::max(from, until));
    span.until = std::clamp(span.until, from, std::max(from, until));
  }
}

void History::coarsen(size_t most) {
  // A joined span may last one part in so many of its age.
  for (Time parts = static_cast<Time>(most); spans_.size() > most && parts != 0; parts /= 2) {
    const Time end = last();
    size_t kept = 0;
    for (const Span& next : std::span(spans_).subspan(1)) {
      Span& previous = spans_[kept];
      if (next.until - previous.from > (end - previous.from) / parts) {
        spans_[++kept] = next;
        continue;
      }
      previous.until = next.until;
      previous.moved += next.moved;
    }
    spans_.resize(kept + 1);
  }
  spans_.shrink_to_fit();
}

}  // namespace rdmatrace::model
