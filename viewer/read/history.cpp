#include "viewer/read/history.hpp"

#include <algorithm>
#include <utility>

#include "tracer/format/wire.hpp"

namespace rdmatrace::read {
namespace {

/// A queue's samples in one tier, or in several that were joined.
struct Series {
  std::vector<Sample> samples;
  bool has_first = false;
};
using SeriesByQueue = std::unordered_map<ObjectId, Series>;

struct Tier {
  SeriesByQueue queues;
  bool is_whole = true;  // Nothing of it was overwritten.
};

void read_entry(const Trace& trace, std::string_view bytes, SeriesByQueue& into) {
  std::array<uint64_t, format::kHistoryTotals + std::tuple_size_v<format::TrafficTotals>> fields{};
  format::WireReader reader(bytes);
  for (format::WireField field; reader.next(field);) {
    if (field.field < fields.size()) fields[field.field] = field.number;
  }
  const uint64_t from = trace.header().first.ticks + fields[format::kHistoryFrom];
  Sample sample = {trace.clock().time(from), trace.clock().time(from + fields[format::kHistoryLength])};
  std::copy(fields.begin() + format::kHistoryTotals, fields.end(), sample.totals.begin());
  Series& series = into[static_cast<ObjectId>(fields[format::kHistoryObject])];
  if (series.samples.empty()) series.has_first = fields[format::kHistoryIsFirst] != 0;
  series.samples.push_back(sample);
}

/// What comes before a missing chunk is dropped, or the time that the chunk covered would pass for a stall.
Tier read_tier(const Trace& trace, uint32_t tier) {
  std::vector<const Chunk*> chunks;
  for (const Chunk& chunk : trace.chunks()) {
    if (chunk.header.kind == format::ChunkKind::History && chunk.header.stream == tier) chunks.push_back(&chunk);
  }
  std::sort(chunks.begin(), chunks.end(),
            [](const Chunk* a, const Chunk* b) { return a->header.stream_index < b->header.stream_index; });
  Tier all;
  std::string body;
  uint64_t expected = 0;
  for (const Chunk* chunk : chunks) {
    if (!trace.read_chunk(*chunk, body)) continue;
    if (chunk->header.stream_index != expected) all = {{}, false};
    expected = chunk->header.stream_index + 1;
    format::WireReader reader(body);
    for (format::WireField field; reader.next(field);) {
      if (field.field == format::kHistoryEntry && field.has_bytes) read_entry(trace, field.bytes, all.queues);
    }
    if (!reader.is_at_end()) {
      trace.note_damage(chunk->index);
      all = {{}, false};
    }
  }
  return all;
}

/// Puts the part of a coarser tier that reaches further back in front of `fine`.
void extend_backwards(Series& fine, Series coarse) {
  if (fine.has_first) return;
  if (!fine.samples.empty()) {
    Sample& oldest = fine.samples.front();
    const auto around = std::find_if(coarse.samples.begin(), coarse.samples.end(),
                                     [&](const Sample& each) { return each.until >= oldest.until; });
    // Finer samples between the coarse ones and `oldest` are lost, so it stands for their time too.
    if (around != coarse.samples.end()) {
      oldest.from = std::min(oldest.from, around->from);
    } else {
      oldest.from = coarse.samples.back().until;
    }
    coarse.samples.erase(around, coarse.samples.end());
    coarse.samples.insert(coarse.samples.end(), fine.samples.begin(), fine.samples.end());
  }
  fine = std::move(coarse);
}

/// Adds what was done in the recorder's current interval, which has no sample yet.
void add_present(const Trace& trace, const format::TrafficTotals& totals, ObjectId queue, Tier& finest) {
  const format::HistoryState& state = trace.header().history;
  Sample present = {trace.clock().time(state.interval_from), trace.clock().time(state.interval_until), totals};
  if (const std::optional<Time> end = trace.ending().time) present.until = std::min(present.until, *end);
  if (trace.is_running() && !trace.has(format::kPacked)) present.until = std::min(present.until, trace.read_at());
  // The latest samples may be missing.
  if (trace.has_untimed_loss()) present.from = 0;
  Series& series = finest.queues[queue];
  if (series.samples.empty()) series.has_first = finest.is_whole;
  series.samples.push_back(present);
}

/// Totals may fall by a post that was counted and then refused, and anything may be wrong in a damaged trace.
std::vector<Sample> in_order(Series series) {
  std::vector<Sample> samples;
  Sample before;
  if (!series.has_first) series.samples.front().from = 0;
  for (Sample sample : series.samples) {
    for (size_t i = 0; i < sample.totals.size(); ++i) sample.totals[i] = std::max(sample.totals[i], before.totals[i]);
    if (sample.totals == before.totals) continue;
    sample.from = std::max(sample.from, before.until);
    sample.until = std::max(sample.until, sample.from);
    samples.push_back(before = sample);
  }
  return samples;
}

}  // namespace

bool has_history(const Trace& trace) { return trace.header().history.interval_until != 0; }

std::unordered_map<ObjectId, std::vector<Sample>> read_history(const Trace& trace) {
  if (!has_history(trace)) return {};
  Tier finest = read_tier(trace, 0);
  for (const auto& [queue, totals] : trace.totals()) {
    if (format::kind_of(queue) == format::ObjectKind::Qp) add_present(trace, totals.traffic(queue), queue, finest);
  }
  format::TrafficTotals all = trace.traffic();
  add_present(trace, {0, 0, 0, 0, 0, 0, std::exchange(all.back(), 0)}, format::kAllCqs, finest);
  add_present(trace, all, format::kAllQps, finest);

  SeriesByQueue joined = std::move(finest.queues);
  for (uint32_t tier = 1; tier < format::kMaxHistoryTiers; ++tier) {
    for (auto& [queue, series] : read_tier(trace, tier).queues) extend_backwards(joined[queue], std::move(series));
  }

  std::unordered_map<ObjectId, std::vector<Sample>> history;
  for (auto& [queue, series] : joined) history[queue] = in_order(std::move(series));
  return history;
}

}  // namespace rdmatrace::read
