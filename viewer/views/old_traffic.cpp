#include "viewer/views/old_traffic.hpp"

#include <algorithm>

namespace rdmatrace::views {
namespace {

constexpr size_t kLatestTrafficBytes = 224 << 10;

}  // namespace

read::TrafficCut old_traffic(const read::Trace& trace) {
  std::vector<const read::Chunk*> chunks;
  for (const read::Chunk& chunk : trace.chunks()) {
    if (chunk.header.kind == format::ChunkKind::Traffic) chunks.push_back(&chunk);
  }
  std::ranges::sort(
      chunks, {}, [](const read::Chunk* chunk) { return std::pair(chunk->header.stream, chunk->header.stream_index); });
  std::vector<std::pair<uint64_t, const read::Chunk*>> closed;  // Each with the tick by which it was full.
  for (size_t index = 1; index < chunks.size(); ++index) {
    const format::ChunkHeader& next = chunks[index]->header;
    if (next.stream == chunks[index - 1]->header.stream) closed.emplace_back(next.first_ticks, chunks[index - 1]);
  }
  std::ranges::sort(closed, std::greater());
  read::TrafficCut cut;
  size_t bytes = 0;
  for (const auto& [until, chunk] : closed) {
    if (bytes >= kLatestTrafficBytes) cut[chunk->index] = until;
    bytes += chunk->header.used;
  }
  return cut;
}

}  // namespace rdmatrace::views
