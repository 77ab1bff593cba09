// What `pack --brief` keeps of a trace. To a reader, the rest looks as if the recorder had overwritten it.
#pragma once

#include <map>
#include <set>

#include "viewer/read/trace.hpp"

namespace rdmatrace::pack {

class Brief {
 public:
  explicit Brief(const read::Trace& trace);

  /// Adds what is left out to the header's losses.
  void mark(format::FileHeader& header) const;
  [[nodiscard]] bool drops(uint32_t chunk_index) const { return dropped_.contains(chunk_index); }
  [[nodiscard]] size_t chunks_dropped() const { return dropped_.size(); }
  /// Removes the records that are left out of a chunk that is kept.
  void shorten(uint32_t chunk_index, std::string& body) const;

 private:
  /// Returns when the failures of the data path happened, in ticks.
  std::vector<uint64_t> choose_control_calls();
  void choose_traffic(std::vector<uint64_t> failures);
  void choose_history();
  /// Of that kind, in the order in which they were begun.
  [[nodiscard]] std::vector<const read::Chunk*> chunks_of(format::ChunkKind kind) const;
  template <class Visit>
  void each_call(const read::Chunk& chunk, const Visit& visit) const;

  const read::Trace& trace_;
  format::Loss loss_;
  std::set<uint32_t> dropped_;
  std::map<uint32_t, std::string> shortened_;
};

}  // namespace rdmatrace::pack
