// Identifies a module that has no build id. The recorder takes the fingerprint from memory and the viewer from a file.
#pragma once

#include <elf.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace rdmatrace::format {

/// A hash of what a module's file and its loaded image have in common: the place and size of every segment, and the
/// contents of those that are not writable. Copying or stripping the file leaves it the same.
///
/// `bytes_of(segment, offset, size)` gives that part of a segment, or null if it cannot be read. The result is then 0.
template <class BytesOf>
uint64_t fingerprint(std::span<const Elf64_Phdr> segments, const BytesOf& bytes_of) {
  // Only both ends of a long segment are read, since a library such as NCCL has hundreds of megabytes.
  constexpr uint64_t kEndBytes = 64 << 10;
  uint64_t hash = 0;
  const auto add = [&](uint64_t word) { hash = std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 31); };
  const auto add_part = [&](const Elf64_Phdr& segment, uint64_t from, uint64_t to) {
    const char* bytes = from < to ? bytes_of(segment, from, to - from) : "";
    for (uint64_t word = 0; bytes != nullptr && from + sizeof word <= to; from += sizeof word, bytes += sizeof word) {
      std::memcpy(&word, bytes, sizeof word);
      add(word);
    }
    return bytes != nullptr;
  };
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    add(segment.p_vaddr);
    add(segment.p_memsz);
    if ((segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
    // The ELF header says where the section table is, which strip changes.
    const uint64_t start = segment.p_offset == 0 ? sizeof(Elf64_Ehdr) : 0;
    const uint64_t head_end = std::min(segment.p_filesz, kEndBytes);
    const uint64_t tail_start = std::max(head_end, segment.p_filesz - head_end);
    if (!add_part(segment, start, head_end) || !add_part(segment, tail_start, segment.p_filesz)) return 0;
  }
  return hash | 1;
}

}  // namespace rdmatrace::format
