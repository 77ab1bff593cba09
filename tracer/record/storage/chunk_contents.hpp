// The little that the recorder reads back from its own chunks. Other processes can write to the file, so every size
// is checked.
#pragma once

#include <span>
#include <vector>

#include "tracer/format/layout.hpp"
#include "tracer/format/records.hpp"

namespace rdmatrace::record {

inline std::byte* body_of(format::ChunkHeader* chunk) { return reinterpret_cast<std::byte*>(chunk + 1); }

/// The longest record that any chunk can hold.
inline constexpr size_t kLongestRecord = format::kSmallestChunk - sizeof(format::ChunkHeader);

/// Calls visit(record) for each record of a control or archive chunk.
template <class Visit>
void for_each_call_record(std::span<const std::byte> records, const Visit& visit) {
  while (records.size() >= sizeof(format::CallRecord)) {
    const auto& record = *reinterpret_cast<const format::CallRecord*>(records.data());
    const size_t size = record.size;
    if (size < sizeof record || size % 4 != 0 || size > records.size()) return;
    visit(record);
    records = records.subspan(size);
  }
}

/// The different lkeys of the requests among the records of a traffic chunk.
std::vector<uint32_t> local_keys_in(std::span<const std::byte> records);

}  // namespace rdmatrace::record
