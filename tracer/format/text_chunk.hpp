// The chunks that the command adds to a finished trace.
#pragma once

#include <string>
#include <string_view>

#include "tracer/format/layout.hpp"

namespace rdmatrace::format {

/// A whole chunk for the trace that has `file` as its header. `text` must fit.
inline std::string text_chunk(const FileHeader& file, ChunkKind kind, std::string_view text) {
  ChunkHeader header{};
  header.magic = kChunkMagic;
  header.kind = kind;
  header.used = text.size();
  header.sequence = UINT64_MAX;
  std::string chunk(reinterpret_cast<const char*>(&header), sizeof header);
  chunk.append(text).resize(file.chunk_size);
  return chunk;
}

}  // namespace rdmatrace::format
