#include "tracer/record/storage/chunk_pool.hpp"

#include <algorithm>
#include <cstring>

#include "tracer/record/runtime/atomics.hpp"

namespace rdmatrace::record {
namespace {

using format::CallRecord;
using format::ChunkHeader;
using format::ChunkKind;

// Shares of the file, in eighths. Traffic has all that the others leave.
constexpr size_t kControlShare = 2;  // Traffic cannot take this from control calls.
constexpr size_t kArchiveShare = 4;
constexpr size_t kOpenTrafficShare = 4;
constexpr size_t kIncidentShare = 1;
constexpr size_t kTableShare = 1;

constexpr size_t kChunksPerIncident = 8;

template <class Visit>
void each_record(ChunkHeader* chunk, size_t room, const Visit& visit) {
  // Others can write to the file, so its sizes are checked even here.
  const size_t used = std::min<size_t>(chunk->used, room);
  for (size_t at = 0; at + sizeof(CallRecord) <= used;) {
    const auto& record = *reinterpret_cast<const CallRecord*>(body_of(chunk) + at);
    if (record.size < sizeof record || record.size % 4 != 0 || record.size > used - at) return;
    visit(record);
    at += record.size;
  }
}

size_t table_index(ChunkKind kind) { return static_cast<size_t>(kind) - static_cast<size_t>(ChunkKind::Threads); }

}  // namespace

ChunkPool::ChunkPool(TraceFile& file) : file_(file), spare_(file.add_chunk()) {}

bool ChunkPool::fits(const ChunkHeader* chunk, size_t size) const {
  return chunk != nullptr && sizeof(ChunkHeader) + chunk->used + size <= file_.chunk_size();
}

void ChunkPool::append(ChunkHeader* chunk, const CallRecord& record) {
  std::memcpy(body_of(chunk) + chunk->used, &record, record.size);
  chunk->first_ticks = std::min(chunk->first_ticks, uint64_t{record.start_ticks});
  store_release(chunk->used, chunk->used + record.size);
}

ChunkHeader* ChunkPool::begin(ChunkHeader* chunk, ChunkKind kind, uint64_t first_ticks) {
  chunk->kind = kind;
  chunk->used = 0;
  chunk->stream = 0;
  chunk->stream_index = 0;
  chunk->first_ticks = first_ticks;
  store_release(chunk->sequence, ++sequence_);
  return chunk;
}

ChunkHeader* ChunkPool::take(ChunkKind kind, uint64_t first_ticks) {
  ChunkHeader* chunk = free_.empty() ? file_.add_chunk() : nullptr;
  if (chunk == nullptr) {
    if (free_.empty()) reclaim(kind);
    if (free_.empty()) return nullptr;
    chunk = free_.back();
    free_.pop_back();
  }
  return begin(chunk, kind, first_ticks);
}

void ChunkPool::reclaim(ChunkKind wanted_for) {
  const bool for_control = wanted_for == ChunkKind::Control;
  // A sweep gains nothing when all its records are kept. A few are tried before traffic goes instead.
  for (int sweeps = 0; sweeps < 4 && free_.empty(); ++sweeps) {
    const bool traffic_is_rich = full_traffic_.size() > share(8 - kControlShare, 0) / 2;
    if (control_.size() <= share(kControlShare, 2) ||
        (for_control && traffic_is_rich && control_.size() < full_traffic_.size()))
      break;
    sweep(control_);
    if (archive_.size() > 1) sweep(archive_);
  }
  if (!free_.empty() || overwrite_traffic()) return;
  while (free_.empty() && control_.size() > (for_control ? 0 : share(kControlShare, 2))) {
    sweep(control_);
    if (archive_.size() > 1) sweep(archive_);
  }
}

bool ChunkPool::overwrite_traffic() {
  if (!held_traffic_.empty()) {
    const Full oldest = held_traffic_.front();
    held_traffic_.pop_front();
    if (incidents_.holds(oldest.chunk)) {
      held_traffic_.push_back(oldest);
    } else {
      full_traffic_.push_front(oldest);
    }
  }
  for (; !full_traffic_.empty(); full_traffic_.pop_front()) {
    const Full oldest = full_traffic_.front();
    if (incidents_.holds(oldest.chunk)) {
      held_traffic_.push_back(oldest);
      continue;
    }
    format::Loss& loss = file_.header().loss;
    ++loss.traffic_chunks;
    loss.traffic_until = std::max(loss.traffic_until, oldest.last_ticks);
    store_release(oldest.chunk->sequence, 0);
    free_.push_back(oldest.chunk);
    full_traffic_.pop_front();
    return true;
  }
  return false;
}

bool ChunkPool::archive(const CallRecord& record, bool has_priority) {
  const size_t limit = share(kArchiveShare, 2) - (has_priority ? 0 : share(kIncidentShare, 1));
  const bool has_room = !archive_.empty() && fits(archive_.back(), record.size);
  if (archive_.size() + (has_room ? 0 : 1) > limit || (!has_room && spare_ == nullptr)) return false;
  if (!has_room) archive_.push_back(begin(std::exchange(spare_, nullptr), ChunkKind::Archive, UINT64_MAX));
  append(archive_.back(), record);
  return true;
}

void ChunkPool::sweep(std::deque<ChunkHeader*>& from) {
  ChunkHeader* chunk = from.front();
  from.pop_front();
  format::Loss& loss = file_.header().loss;
  const Keeper::Budget budget = {open_traffic_.empty() ? UINT64_MAX : loss.traffic_until, archive_.size() < share(2, 1),
                                 archive_.size() < share(1, 1)};
  const size_t room = file_.chunk_size() - sizeof(ChunkHeader);
  each_record(chunk, room, [&](const CallRecord& record) { keeper_.review(record, budget); });
  each_record(chunk, room, [&](const CallRecord& record) {
    const Keeper::Worth worth = keeper_.worth(record);
    const bool has_priority = worth == Keeper::Worth::Always || &from == &archive_;
    if (worth != Keeper::Worth::Nothing && archive(record, has_priority)) return;
    ++(worth == Keeper::Worth::Nothing ? loss.control_records : loss.object_records);
    loss.control_until = std::max(loss.control_until, uint64_t{record.end_ticks});
    keeper_.note_dropped(record);
  });
  // Only now: a kill before this leaves a record twice, which readers expect, and never none.
  store_release(chunk->sequence, 0);
  if (spare_ == nullptr) {
    spare_ = chunk;
  } else {
    free_.push_back(chunk);
  }
}

uint64_t ChunkPool::append_control(CallRecord& record, Milestone milestone) {
  if (control_.empty() || !fits(control_.back(), record.size)) {
    ChunkHeader* chunk = take(ChunkKind::Control, record.start_ticks);
    if (chunk == nullptr) {
      add_shared(file_.header().loss.unrecorded_calls, 1);
      return 0;
    }
    control_.push_back(chunk);
  }
  record.serial = ++serial_;
  append(control_.back(), record);
  keeper_.note(record, milestone);
  file_.keep_time(record.end_ticks);
  return serial_;
}

void* ChunkPool::table_slot(ChunkKind kind, size_t size) {
  ChunkHeader*& table = tables_[table_index(kind)];
  if (!fits(table, size)) {
    // Each kind of table has its own limit, so that a thousand threads leave room for the queues.
    size_t& count = table_counts_[table_index(kind)];
    const size_t limit = kind == ChunkKind::Queues ? share(kTableShare, 1) : share(kTableShare, 2) / 2;
    ChunkHeader* chunk = count < limit ? take(kind, 0) : nullptr;
    if (chunk == nullptr) return nullptr;
    table = chunk;
    ++count;
  }
  std::byte* slot = body_of(table) + table->used;
  std::memset(slot, 0, size);
  store_release(table->used, table->used + size);
  return slot;
}

bool ChunkPool::append_fact(const CallRecord& record) {
  void* room = table_slot(ChunkKind::Facts, record.size);
  if (room != nullptr) std::memcpy(room, &record, record.size);
  return room != nullptr;
}

ChunkHeader* ChunkPool::next_traffic(ChunkHeader* full, uint32_t stream, uint64_t stream_index, uint64_t now) {
  if (stream >= open_traffic_.size()) open_traffic_.resize(stream + 1);
  if (full != nullptr) {
    full_traffic_.push_back({full, now});
    --open_traffic_count_;
  }
  ChunkHeader* chunk = open_traffic_count_ < share(kOpenTrafficShare, 1) ? take(ChunkKind::Traffic, now) : nullptr;
  open_traffic_[stream] = chunk;
  if (chunk == nullptr) return nullptr;
  ++open_traffic_count_;
  chunk->stream = stream;
  chunk->stream_index = stream_index;
  file_.keep_time(now);
  return chunk;
}

void ChunkPool::keep_failure(const FailureKind& kind, uint64_t serial, uint64_t first_serial, const ChunkHeader* own,
                             bool has_evidence) {
  Incident incident{.ticks = ticks(), .first_serial = first_serial, .last_serial = serial, .traffic = {}};
  // The calls after it show whether the program recovered.
  const uint64_t nearby_calls = has_evidence ? std::min<size_t>(file_.capacity() / 16, 16) : 0;
  if (serial != 0) {
    incident.first_serial =
        std::max(first_serial - std::min(first_serial, nearby_calls), serial - std::min<uint64_t>(serial, 64));
    incident.last_serial += nearby_calls;
  }

  // The failing thread's last two chunks, then those that other threads are writing, then its third last.
  auto& traffic = incident.traffic;
  if (own != nullptr) traffic.push_back(own);
  const auto add_earlier = [&](uint64_t back) {
    const auto recent = full_traffic_.rbegin() + static_cast<ptrdiff_t>(std::min<size_t>(full_traffic_.size(), 256));
    const auto found = std::find_if(full_traffic_.rbegin(), recent, [&](const Full& full) {
      return own != nullptr && full.chunk->stream == own->stream &&
             full.chunk->stream_index + back == own->stream_index;
    });
    if (found != recent) traffic.push_back(found->chunk);
  };
  if (has_evidence) {
    add_earlier(1);
    std::vector<const ChunkHeader*> others;
    std::copy_if(open_traffic_.begin(), open_traffic_.end(), std::back_inserter(others),
                 [&](const ChunkHeader* chunk) { return chunk != nullptr && chunk != own; });
    std::sort(others.begin(), others.end(), [](const auto* a, const auto* b) { return a->sequence > b->sequence; });
    others.resize(std::min(others.size(), kChunksPerIncident - 3));
    traffic.insert(traffic.end(), others.begin(), others.end());
    add_earlier(2);
  }
  incidents_.add(kind, std::move(incident), has_evidence,
                 {std::clamp<size_t>(file_.capacity() / 8, 8, 128), share(kIncidentShare, 2)});
}

}  // namespace rdmatrace::record
