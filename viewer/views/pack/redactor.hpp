// Rewrites the parts of a trace with pseudonyms. What it does not understand, it leaves out.
#pragma once

#include "viewer/describe/wire_builder.hpp"
#include "viewer/read/trace.hpp"
#include "viewer/views/pack/pseudonyms.hpp"

namespace rdmatrace::pack {

class Redactor {
 public:
  void header(format::FileHeader& header);
  /// `body` is what follows the header of a chunk, and may grow up to `capacity`.
  void chunk(const read::Schema& schema, format::ChunkKind kind, std::string& body, size_t capacity);
  std::string file_name(const read::Trace& trace);

 private:
  std::string records(const read::Schema& schema, std::string_view bytes, size_t capacity);
  std::string call_record(const read::Schema& schema, std::string_view record, size_t room);
  std::string fields(const read::Value& outermost, const read::CallType& call);
  void field(const read::Value& value, uint64_t number, const read::CallType& call, describe::WireBuilder& out);
  std::string text(const read::Member& member, std::string_view value, const read::CallType& call);

  Pseudonyms names_;
};

/// Rewrites a BaseRecord, a ResultRecord or the record of a Verb in place. Returns false for any other.
bool redact_traffic(std::string& record, Pseudonyms& names);

}  // namespace rdmatrace::pack
