#include "viewer/views/pack/brief.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "tracer/format/history.hpp"
#include "viewer/describe/wire_builder.hpp"
#include "viewer/read/bytes.hpp"
#include "viewer/read/decoder.hpp"
#include "viewer/views/old_traffic.hpp"

namespace rdmatrace::pack {
namespace {

using format::ChunkKind;
using read::Chunk;

// Sizes are before compression, which leaves about a fifth.
constexpr size_t kTrafficBeforeFailure = 512 << 10;
constexpr size_t kMostThreads = 32;
constexpr size_t kMostFailures = 16;
constexpr size_t kMostChunksOfAwaitedSends = 16;
constexpr size_t kMostChunksOfLastUses = 4;
constexpr size_t kMostChunksOfNextReceives = 2;
/// At either end of the run. Libraries probe at the start, and what made a failed probe good must stay with it.
constexpr size_t kWholeControl = 128 << 10;
constexpr size_t kWholeHistory = 64 << 10;

bool describes_object(const read::CallType& call) {
  return call.is_fact() || call.call_class == format::CallClass::Cm ||
         (call.effects & (format::kCreates | format::kDestroys | format::kModifies | format::kSetsQpState |
                          format::kHidesQueue | format::kHidesObject | format::kHidesQpState)) != 0;
}

size_t bytes_of_kind(const read::Trace& trace, ChunkKind kind) {
  size_t bytes = 0;
  for (const Chunk& chunk : trace.chunks()) bytes += chunk.header.kind == kind ? chunk.header.used : 0;
  return bytes;
}

std::set<read::Time> first_and_last_of(std::set<read::Time> times) {
  if (times.size() > kMostFailures)
    times.erase(std::next(times.begin(), kMostFailures / 2), std::prev(times.end(), kMostFailures / 2));
  return times;
}

}  // namespace

Brief::Brief(const read::Trace& trace, const Needs& needs, Extent extent) : trace_(trace), loss_(trace.header().loss) {
  std::set<read::Time> troubles = first_and_last_of(choose_control_calls(extent));
  for (const format::FailedCompletions& failed : trace.header().failed_completions) {
    if (failed.count != 0) troubles.insert(trace.clock().time(failed.first_ticks));
  }
  if (extent == Extent::Generous) troubles.merge(first_and_last_of(needs.finding_times));
  if (extent == Extent::Least) choose_history(needs.timed_by_history);

  read::TrafficCut cut = views::old_traffic(trace, kMostThreads);
  keep_traffic_before(troubles, cut);
  keep_records(needs.awaited_sends, kMostChunksOfAwaitedSends, cut);
  keep_records(needs.last_uses, kMostChunksOfLastUses, cut);
  keep_records(needs.next_receives, kMostChunksOfNextReceives, cut);
  for (const auto& [index, until] : cut) {
    dropped_.insert(index);
    ++loss_.traffic_chunks;
    loss_.traffic_until = std::max(loss_.traffic_until, until);
  }
}

bool Brief::keeps_all_of(const read::Trace& trace) {
  return views::old_traffic(trace, kMostThreads).empty() &&
         bytes_of_kind(trace, ChunkKind::Control) <= 2 * kWholeControl &&
         bytes_of_kind(trace, ChunkKind::History) <= kWholeHistory;
}

void Brief::mark(format::FileHeader& header) const {
  header.loss = loss_;
  header.flags |= format::kBrief;
}

void Brief::shorten(uint32_t chunk_index, std::string& body) const {
  if (const auto found = shortened_.find(chunk_index); found != shortened_.end()) body = found->second;
}

std::vector<const Chunk*> Brief::chunks_of(ChunkKind kind) const {
  std::vector<const Chunk*> chunks;
  for (const Chunk& chunk : trace_.chunks()) {
    if (chunk.header.kind == kind) chunks.push_back(&chunk);
  }
  std::ranges::sort(chunks, {}, [](const Chunk* chunk) { return chunk->header.sequence; });
  return chunks;
}

/// Calls visit(record, head, call) for each, with a null call for what it does not understand.
template <class Visit>
void Brief::each_call(const Chunk& chunk, const Visit& visit) const {
  std::string body;
  trace_.read_chunk(chunk, body);
  const auto& calls = trace_.schema().calls();
  std::string_view rest = body;
  for (std::string_view record; !(record = read::take_record(rest)).empty();) {
    const std::optional<read::CallParts> parts = read::split_call(record);
    const format::CallRecord head = parts ? parts->head : format::CallRecord{};
    visit(record, head, parts && head.call < calls.size() ? &calls[head.call] : nullptr);
  }
  if (!rest.empty()) visit(rest, format::CallRecord{}, nullptr);
}

/// From the middle of a long run it keeps what describes the objects that outlived it. After a failure in the middle
/// it keeps all, since any call may be what caused the failure or made it good.
std::set<read::Time> Brief::choose_control_calls(Extent extent) {
  const std::vector<const Chunk*> chunks = chunks_of(ChunkKind::Control);
  const size_t whole = kWholeControl / trace_.header().chunk_size;
  std::span<const Chunk* const> middle;
  if (chunks.size() > 2 * whole) middle = std::span(chunks).subspan(whole, chunks.size() - 2 * whole);
  std::vector<const Chunk*> all = chunks_of(ChunkKind::Archive);
  all.insert(all.end(), chunks.begin(), chunks.end());

  std::set<read::Time> failures;
  std::set<read::ObjectId> made;
  std::set<read::ObjectId> passing;  // Made and destroyed within the middle.
  bool has_late_failure = false;
  for (const Chunk* chunk : all) {
    const bool is_late = !middle.empty() && chunk->header.kind == ChunkKind::Control &&
                         chunk->header.sequence >= middle.front()->header.sequence;
    const bool is_in_middle = is_late && chunk->header.sequence <= middle.back()->header.sequence;
    each_call(*chunk, [&](std::string_view /*record*/, const format::CallRecord& head, const read::CallType* call) {
      if (call == nullptr) return;
      const bool has_failed = (head.flags & format::kFailed) != 0;
      if (call->id == read::CallId::fact_incident) failures.insert(trace_.clock().time(head.start_ticks));
      has_late_failure = has_late_failure || (is_late && has_failed && head.depth == 0);
      if (!is_in_middle || has_failed) return;
      if (call->has(format::kCreates)) made.insert(head.object);
      if (call->has(format::kDestroys) && made.erase(head.object) != 0) passing.insert(head.object);
    });
  }
  if (extent == Extent::Generous || has_late_failure || !failures.empty() || trace_.header().version == 1)
    return failures;

  for (const Chunk* chunk : middle) {
    std::string kept;
    each_call(*chunk, [&](std::string_view record, const format::CallRecord& head, const read::CallType* call) {
      if (call == nullptr || (describes_object(*call) && !passing.contains(head.object))) {
        kept += record;
        return;
      }
      ++loss_.control_records;
      loss_.control_until = std::max(loss_.control_until, uint64_t{head.end_ticks});
    });
    if (kept.empty()) dropped_.insert(chunk->index);
    if (!kept.empty()) shortened_[chunk->index] = std::move(kept);
  }
  return failures;
}

void Brief::keep_traffic_before(const std::set<read::Time>& times, read::TrafficCut& cut) const {
  const std::vector<const Chunk*> chunks = chunks_of(ChunkKind::Traffic);
  for (const read::Time time : times) {
    // A thread that has little traffic may have begun the chunk long before.
    std::map<uint32_t, size_t> in_use;
    for (size_t index = 0; index < chunks.size() && trace_.clock().time(chunks[index]->header.first_ticks) <= time;
         ++index)
      in_use[chunks[index]->header.stream] = index;
    size_t end = 0;
    for (const auto& [stream, index] : in_use) {
      cut.erase(chunks[index]->index);
      end = std::max(end, std::min(index + 2, chunks.size()));
    }
    for (size_t size = 0; end != 0 && size < kTrafficBeforeFailure; size += chunks[end]->header.used)
      cut.erase(chunks[--end]->index);
  }
}

/// Keeps the chunks that hold the calls which were made at these times, the oldest first.
void Brief::keep_records(const std::set<read::Time>& times, size_t most_chunks, read::TrafficCut& cut) const {
  std::map<uint32_t, uint32_t> previous;  // By stream.
  std::string body;
  for (const Chunk* chunk : chunks_of(ChunkKind::Traffic)) {
    const uint32_t before = std::exchange(previous[chunk->header.stream], chunk->index);
    const auto old = cut.find(chunk->index);
    const auto time = times.lower_bound(trace_.clock().time(chunk->header.first_ticks));
    if (old == cut.end() || time == times.end() || *time > trace_.clock().time(old->second)) continue;
    trace_.read_chunk(*chunk, body);
    read::Decoder decoder(trace_);
    for (std::string_view rest = body; decoder.next(rest);) {
      const read::Event& event = decoder.event();
      if (!times.contains(event.start)) continue;
      cut.erase(chunk->index);
      // A batch of the ibv_wr_* calls may have begun in the chunk before.
      if (event.is_post() && event.requests.empty()) cut.erase(before);
    }
    if (!cut.contains(chunk->index) && --most_chunks == 0) return;
  }
}

/// A long history keeps the totals of the process, and not those of each QP.
void Brief::choose_history(const std::set<read::ObjectId>& kept_qps) {
  if (bytes_of_kind(trace_, ChunkKind::History) <= kWholeHistory) return;
  for (const Chunk* chunk : chunks_of(ChunkKind::History)) {
    std::string body;
    trace_.read_chunk(*chunk, body);
    describe::WireBuilder kept;
    format::WireReader entries(body);
    for (format::WireField entry; entries.next(entry);) {
      format::WireField first;
      if (format::WireReader(entry.bytes).next(first) && first.field == format::kHistoryObject &&
          (first.number == format::kAllQps || first.number == format::kAllCqs || kept_qps.contains(first.number)))
        kept.text(entry.field, entry.bytes);
    }
    if (entries.is_at_end()) shortened_[chunk->index] = kept.bytes();
  }
}

}  // namespace rdmatrace::pack
