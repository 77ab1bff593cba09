#include "viewer/views/pack/brief.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "tracer/format/history.hpp"
#include "viewer/describe/wire_builder.hpp"
#include "viewer/read/bytes.hpp"

namespace rdmatrace::pack {
namespace {

using format::ChunkKind;
using read::Chunk;

// Sizes are before compression, which leaves about a fifth.
/// Some thousands of requests: enough to see what is outstanding, and to compare the pace of ranks.
constexpr size_t kLatestTraffic = 256 << 10;
constexpr size_t kTrafficBeforeFailure = 512 << 10;
constexpr size_t kMostThreads = 8;
constexpr size_t kMostFailures = 16;
/// At either end of the run. Libraries probe at the start, and what made a failed probe good must stay with it.
constexpr size_t kWholeControl = 128 << 10;
constexpr size_t kWholeHistory = 64 << 10;

bool describes_object(const read::CallType& call) {
  return call.is_fact() || call.call_class == format::CallClass::Cm ||
         (call.effects & (format::kCreates | format::kDestroys | format::kModifies | format::kSetsQpState |
                          format::kHidesQueue | format::kHidesObject | format::kHidesQpState)) != 0;
}

}  // namespace

Brief::Brief(const read::Trace& trace) : trace_(trace), loss_(trace.header().loss) {
  choose_traffic(choose_control_calls());
  choose_history();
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
std::vector<uint64_t> Brief::choose_control_calls() {
  const std::vector<const Chunk*> chunks = chunks_of(ChunkKind::Control);
  const size_t whole = kWholeControl / trace_.header().chunk_size;
  std::span<const Chunk* const> middle;
  if (chunks.size() > 2 * whole) middle = std::span(chunks).subspan(whole, chunks.size() - 2 * whole);
  std::vector<const Chunk*> all = chunks_of(ChunkKind::Archive);
  all.insert(all.end(), chunks.begin(), chunks.end());

  std::vector<uint64_t> failures;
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
      if (call->id == read::CallId::fact_incident) failures.push_back(head.start_ticks);
      has_late_failure = has_late_failure || (is_late && has_failed && head.depth == 0);
      if (!is_in_middle || has_failed) return;
      if (call->has(format::kCreates)) made.insert(head.object);
      if (call->has(format::kDestroys) && made.erase(head.object) != 0) passing.insert(head.object);
    });
  }
  if (has_late_failure || !failures.empty() || trace_.header().version == 1) return failures;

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

void Brief::choose_traffic(std::vector<uint64_t> failures) {
  const std::vector<const Chunk*> chunks = chunks_of(ChunkKind::Traffic);
  std::set<const Chunk*> kept;
  const auto keep_before = [&](size_t end, size_t bytes) {
    for (size_t size = 0; end != 0 && size < bytes; size += chunks[--end]->header.used) kept.insert(chunks[end - 1]);
  };
  keep_before(chunks.size(), kLatestTraffic);
  std::ranges::sort(failures);
  if (failures.size() > kMostFailures)
    failures.erase(failures.begin() + kMostFailures / 2, failures.end() - kMostFailures / 2);
  for (const format::FailedCompletions& failed : trace_.header().failed_completions) {
    if (failed.count != 0) failures.push_back(failed.first_ticks);
  }
  for (const uint64_t ticks : failures) {
    // A thread that has little traffic may have begun the chunk long before.
    std::map<uint32_t, size_t> in_use;
    for (size_t index = 0; index < chunks.size() && chunks[index]->header.first_ticks <= ticks; ++index)
      in_use[chunks[index]->header.stream] = index;
    size_t end = 0;
    for (const auto& [stream, index] : in_use) {
      kept.insert(chunks[index]);
      end = std::max(end, index + 2);
    }
    keep_before(std::min(end, chunks.size()), kTrafficBeforeFailure);
  }

  const format::FileHeader& header = trace_.header();
  const uint64_t end_ticks = std::max(header.latest[header.latest_index % 2].ticks, header.ending.ticks);
  std::map<uint32_t, uint64_t> next_begins;  // By stream, going backwards.
  for (auto each = chunks.rbegin(); each != chunks.rend(); ++each) {
    const format::ChunkHeader& chunk = (*each)->header;
    const auto [next, is_last] = next_begins.try_emplace(chunk.stream, std::max(end_ticks, chunk.first_ticks));
    const uint64_t until = std::exchange(next->second, chunk.first_ticks);
    if (kept.contains(*each) || (is_last && next_begins.size() <= kMostThreads)) continue;
    dropped_.insert((*each)->index);
    ++loss_.traffic_chunks;
    loss_.traffic_until = std::max(loss_.traffic_until, until);
  }
}

/// A long history keeps the totals of the process, and not those of each QP.
void Brief::choose_history() {
  const std::vector<const Chunk*> chunks = chunks_of(ChunkKind::History);
  size_t size = 0;
  for (const Chunk* chunk : chunks) size += chunk->header.used;
  if (size <= kWholeHistory) return;
  for (const Chunk* chunk : chunks) {
    std::string body;
    trace_.read_chunk(*chunk, body);
    describe::WireBuilder kept;
    format::WireReader entries(body);
    for (format::WireField entry; entries.next(entry);) {
      format::WireField first;
      if (format::WireReader(entry.bytes).next(first) && first.field == format::kHistoryObject &&
          (first.number == format::kAllQps || first.number == format::kAllCqs))
        kept.text(entry.field, entry.bytes);
    }
    if (entries.is_at_end()) shortened_[chunk->index] = kept.bytes();
  }
}

}  // namespace rdmatrace::pack
