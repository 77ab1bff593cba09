#include "tracer/record/storage/incidents.hpp"

#include <algorithm>

namespace rdmatrace::record {

Incidents::Kind& Incidents::find_or_add(const FailureKind& what, size_t limit) {
  auto kind = std::find_if(kinds_.begin(), kinds_.end(), [&](const Kind& k) { return k.what == what; });
  if (kind != kinds_.end()) return *kind;
  if (kinds_.size() < limit) return kinds_.emplace_back(Kind{what, 0, 0, {}});
  kind = std::min_element(kinds_.begin(), kinds_.end(),
                          [](const Kind& a, const Kind& b) { return a.latest_ticks < b.latest_ticks; });
  for (Incident& incident : kind->kept) release_chunks(incident, 0);
  return *kind = {what, 0, 0, {}};
}

void Incidents::release_chunks(Incident& incident, size_t keep) {
  for (; incident.traffic.size() > keep; incident.traffic.pop_back()) {
    if (--held_[incident.traffic.back()] == 0) held_.erase(incident.traffic.back());
  }
}

void Incidents::add(const FailureKind& kind, Incident incident, bool has_evidence, const Limits& limits) {
  Kind& known = find_or_add(kind, limits.kinds);
  known.latest_ticks = incident.ticks;
  for (const format::ChunkHeader* chunk : incident.traffic) ++held_[chunk];
  release_chunks(known.kept.back(), 0);
  known.kept.back() = {};
  Incident& slot = !has_evidence
                       ? known.kept.back()
                       : known.kept[known.with_evidence < 2 ? known.with_evidence : 2 + known.with_evidence % 2];
  known.with_evidence += has_evidence ? 1 : 0;
  release_chunks(slot, 0);
  slot = std::move(incident);
  is_indexed_ = false;

  // Over the limit, the incident that holds the most chunks gives up its least useful one.
  while (held_.size() > limits.chunks) {
    Incident* largest = &kinds_.front().kept.front();
    for (Kind& each : kinds_) {
      for (Incident& kept : each.kept) {
        if (std::pair(kept.traffic.size(), largest->ticks) > std::pair(largest->traffic.size(), kept.ticks))
          largest = &kept;
      }
    }
    release_chunks(*largest, largest->traffic.size() - 1);
  }
}

void Incidents::index() {
  if (std::exchange(is_indexed_, true)) return;
  serials_.clear();
  times_.clear();
  for (const Kind& kind : kinds_) {
    for (const Incident& incident : kind.kept) {
      if (incident.ticks != 0) times_.push_back(incident.ticks);
      if (incident.last_serial != 0) serials_.emplace_back(incident.first_serial, incident.last_serial);
    }
  }
  std::sort(times_.begin(), times_.end());
  std::sort(serials_.begin(), serials_.end());
  for (size_t i = 1; i < serials_.size(); ++i)
    serials_[i].second = std::max(serials_[i].second, serials_[i - 1].second);
}

bool Incidents::covers(uint64_t serial) {
  index();
  const auto after = std::upper_bound(serials_.begin(), serials_.end(), std::pair(serial, UINT64_MAX));
  return after != serials_.begin() && std::prev(after)->second >= serial;
}

bool Incidents::any_between(uint64_t first_ticks, uint64_t last_ticks) {
  index();
  const auto first = std::lower_bound(times_.begin(), times_.end(), first_ticks);
  return first != times_.end() && *first <= last_ticks;
}

}  // namespace rdmatrace::record
