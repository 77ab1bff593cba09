#include "tracer/record/storage/history.hpp"

#include <cstring>
#include <utility>

#include "tracer/format/wire.hpp"
#include "tracer/record/runtime/atomics.hpp"

namespace rdmatrace::record {
namespace {

using format::TrafficTotals;

/// Each tier may take one part in so many of the file, and at least two chunks.
constexpr size_t kTierShare = 64;
/// A file of fewer chunks has only every other tier.
constexpr size_t kChunksForAllTiers = 128;
/// A sample reads every queue. So that this stays a small part of the time, the interval is longer by a tenth of a
/// second for each so many queues, up to a second.
constexpr size_t kQueuesPerTenth = 1000;
constexpr size_t kLongestEntry = 160;

TrafficTotals totals_of(format::ObjectId queue, const format::QueueSlot& slot) {
  return format::traffic_totals(queue, [&](format::LaneIndex lane, format::CounterIndex counter) {
    return load_relaxed(slot.lanes[lane].own[counter]) + load_relaxed(slot.lanes[lane].shared[counter]);
  });
}

/// The same without the requests that a provider is looking at just now, and may yet refuse.
TrafficTotals accepted_totals_of(format::ObjectId queue, const format::QueueSlot& slot) {
  const auto both_halves = [&](size_t i) {
    return load_relaxed(slot.accepted.own[i]) + load_relaxed(slot.accepted.shared[i]);
  };
  return format::only_accepted(totals_of(queue, slot), {both_halves(0), both_halves(1)});
}

bool is_qp(format::ObjectId queue) { return format::kind_of(queue) == format::ObjectKind::Qp; }

}  // namespace

History::History(TraceFile& file, ChunkPool& pool) : file_(file), pool_(pool), first_ticks_(file.header().first.ticks) {
  measure_clock();
  for (size_t tier = 1; tier < tiers_.size(); ++tier) tiers_[tier].due = first_ticks_ + kPeriods[tier] * tenth_ticks_;
}

void History::measure_clock() {
  tenth_ticks_ = std::max<uint64_t>(file_.ticks_per_second() / 10, 1);
  const size_t tenths = std::min<size_t>(1 + (queues_.size() - free_.size()) / kQueuesPerTenth, 10);
  interval_ticks_.store(tenths * tenth_ticks_, std::memory_order_relaxed);
}

bool History::claim(uint64_t due, uint64_t now) {
  const uint64_t next = now + interval_ticks_.load(std::memory_order_relaxed);
  return due_.compare_exchange_strong(due, next, std::memory_order_relaxed);
}

void History::sample(uint64_t due, uint64_t now) {
  uint32_t due_tiers = 0;
  for (size_t tier = 0; tier < tiers_.size(); ++tier) {
    if (now < tiers_[tier].due) continue;
    due_tiers |= 1U << tier;
    if (tier != 0) tiers_[tier].due = now + kPeriods[tier] * tenth_ticks_;
  }
  const auto take = [&](Series& series, const TrafficTotals& totals) {
    update(series, totals, due);
    for (size_t tier = 0; due_tiers >> tier != 0; ++tier) {
      if ((due_tiers >> tier & 1) != 0 && series.unwritten_from[tier] != 0) write(series, tier);
    }
  };
  format::HistoryState& state = file_.header().history;
  TrafficTotals all = state.destroyed;
  for (Series& series : queues_) {
    if (series.object == 0) continue;
    const TrafficTotals totals = accepted_totals_of(series.object, *series.slot);
    for (size_t i = 0; i < all.size(); ++i) all[i] += totals[i];
    if (is_qp(series.object)) take(series, totals);
  }
  take(all_cqs_, {0, 0, 0, 0, 0, 0, std::exchange(all.back(), 0)});
  take(all_qps_, all);

  interval_began_ = now;
  store_relaxed(state.interval_until, this->due());
  store_relaxed(state.interval_from, now);
  measure_clock();
}

History::Index History::add(const format::QueueSlot& slot) {
  if (free_.empty()) {
    free_.push_back(queues_.size());
    queues_.emplace_back();
  }
  const Index index = free_.back();
  free_.pop_back();
  queues_[index] = {.slot = &slot, .object = slot.object, .began = ticks()};
  return index;
}

void History::note_first_post(Index index) {
  Series& series = queues_[index];
  if (series.object != 0 && totals_of(series.object, *series.slot) == TrafficTotals{}) series.began = ticks();
}

void History::remove(Index index, format::QueueSlot& slot) {
  Series& series = queues_[index];
  const TrafficTotals totals = totals_of(series.object, slot);
  const uint64_t now = ticks();
  if (is_qp(series.object)) update(series, totals, std::min(now, due()));
  for (size_t tier = 0; tier < tiers_.size(); ++tier) {
    // Many short connections must not push the past out of the coarse tiers. The record of a QP's destruction has its
    // totals, and the series of all QPs has their time.
    const bool outlived_period = now - series.began >= kPeriods[tier] * tenth_ticks_;
    if (series.unwritten_from[tier] != 0 && outlived_period) write(series, tier);
  }
  series.object = 0;
  free_.push_back(index);

  // A reader in another process adds the slots to `destroyed`, and reads again if `changes` was odd or has risen.
  format::HistoryState& state = file_.header().history;
  add_alone(state.changes, 1);
  for (size_t i = 0; i < totals.size(); ++i) store_release(state.destroyed[i], state.destroyed[i] + totals[i]);
  store_release(slot.object, 0);
  store_release(state.changes, state.changes + 1);
}

void History::update(Series& series, const TrafficTotals& totals, uint64_t until) const {
  if (totals == series.totals) return;
  const uint64_t from = std::max({interval_began_, series.began, first_ticks_});
  series.totals = totals;
  series.last_moved = std::max(until, from);
  for (uint64_t& unwritten_from : series.unwritten_from) {
    if (unwritten_from == 0) unwritten_from = from;
  }
}

/// If there is no room, the next entry covers this one's time too.
void History::write(Series& series, size_t tier) {
  if (tier % 2 != 0 && file_.capacity() < kChunksForAllTiers) return;
  const uint64_t from = series.unwritten_from[tier];
  std::array<std::byte, kLongestEntry> entry;
  format::WireWriter out(entry);
  out.nested(format::kHistoryEntry, [&] {
    out.number(format::kHistoryObject, series.object);
    out.number(format::kHistoryFrom, from - first_ticks_);
    out.number(format::kHistoryLength, series.last_moved - from);
    if ((series.tiers_written >> tier & 1) == 0) out.number(format::kHistoryIsFirst, 1);
    for (size_t i = 0; i < series.totals.size(); ++i) {
      if (series.totals[i] != 0) out.number(format::kHistoryTotals + i, series.totals[i]);
    }
  });
  format::ChunkHeader* chunk = chunk_with_room(tier, out.size());
  if (chunk == nullptr) return;
  std::memcpy(body_of(chunk) + chunk->used, entry.data(), out.size());
  store_release(chunk->used, chunk->used + out.size());
  series.tiers_written |= 1U << tier;
  series.unwritten_from[tier] = 0;
}

format::ChunkHeader* History::chunk_with_room(size_t tier, size_t size) {
  auto& chunks = tiers_[tier].chunks;
  if (!chunks.empty() && pool_.fits(chunks.back(), size)) return chunks.back();
  const bool is_full = chunks.size() >= std::max<size_t>(file_.capacity() / kTierShare, 2);
  format::ChunkHeader* chunk =
      pool_.open_history(is_full ? chunks.front() : nullptr, tier, tiers_[tier].next_chunk_index);
  if (chunk == nullptr) return nullptr;
  if (is_full) chunks.pop_front();
  chunks.push_back(chunk);
  ++tiers_[tier].next_chunk_index;
  return chunk;
}

}  // namespace rdmatrace::record
