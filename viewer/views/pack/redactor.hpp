// Rewrites the parts of one trace with pseudonyms. What it does not understand, it leaves out.
#pragma once

#include "viewer/describe/wire_builder.hpp"
#include "viewer/views/pack/redact_traffic.hpp"

namespace rdmatrace::pack {

class Redactor {
 public:
  /// The traces of one pack share `names`, so that equal values stay equal across them.
  Redactor(const read::Trace& trace, Pseudonyms& names) : trace_(trace), names_(names), traffic_(trace, names) {
    names.forget_wr_ids();
  }

  void header(format::FileHeader& header);
  /// `body` is what follows the header of a chunk, and may grow up to `capacity`.
  void chunk(format::ChunkKind kind, std::string& body, size_t capacity);
  std::string file_name();

 private:
  std::string queue_slot(std::string_view original);
  std::string thread_slot(std::string_view original);
  std::string records(std::string_view bytes, size_t capacity);
  std::string call_record(std::string_view record, size_t room);
  int64_t result(format::Kind kind, int64_t value);
  void members(const read::Value& parent, describe::WireBuilder& out);
  void field(const read::Value& value, uint64_t number, describe::WireBuilder& out);
  std::string text(const read::Member& member, std::string_view value);

  const read::Trace& trace_;
  Pseudonyms& names_;
  TrafficRedactor traffic_;
};

}  // namespace rdmatrace::pack
