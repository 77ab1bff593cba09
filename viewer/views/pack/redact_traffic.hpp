// Redacts the fixed-size records of the data path.
#pragma once

#include <map>
#include <set>

#include "tracer/api/completions.hpp"
#include "viewer/read/trace.hpp"
#include "viewer/views/pack/pseudonyms.hpp"

namespace rdmatrace::pack {

class TrafficRedactor {
 public:
  TrafficRedactor(const read::Trace& trace, Pseudonyms& names);

  /// A copy, of the same size, of a BaseRecord, a ResultRecord or the record of a data-path call. Empty for any other.
  [[nodiscard]] std::string record(std::string_view original) const;

 private:
  class Rewriter;
  void learn_qps();

  const read::Trace& trace_;
  Pseudonyms& names_;
  std::map<read::ObjectId, api::Receiver> receivers_;  // By QP, and by CQ for completions that name no QP.
  std::set<read::ObjectId> xrc_senders_;
};

}  // namespace rdmatrace::pack
