// What `pack --brief` keeps of a trace. To a reader, the rest looks as if the recorder had overwritten it.
#pragma once

#include <map>
#include <set>

#include "viewer/views/pack/needs.hpp"

namespace rdmatrace::pack {

class Brief {
 public:
  enum class Extent {
    Least,
    Generous,  // Also all control calls, all history, and the traffic around each finding.
  };
  Brief(const read::Trace& trace, const Needs& needs, Extent extent);

  /// Whether the trace is so small that all of it is kept, whatever its needs.
  static bool keeps_all_of(const read::Trace& trace);

  /// Adds what is left out to the header's losses.
  void mark(format::FileHeader& header) const;
  [[nodiscard]] bool drops(uint32_t chunk_index) const { return dropped_.contains(chunk_index); }
  [[nodiscard]] size_t chunks_dropped() const { return dropped_.size(); }
  /// Removes the records that are left out of a chunk that is kept.
  void shorten(uint32_t chunk_index, std::string& body) const;

 private:
  /// Returns when the failures of the data path happened.
  std::set<read::Time> choose_control_calls(Extent extent);
  void keep_traffic_before(const std::set<read::Time>& times, read::TrafficCut& cut) const;
  void keep_records(const std::set<read::Time>& times, size_t most_chunks, read::TrafficCut& cut) const;
  void choose_history(const std::set<read::ObjectId>& kept_qps);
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
