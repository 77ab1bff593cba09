// The other end, as a user names it.
#pragma once

#include "viewer/model/job.hpp"

namespace rdmatrace::model {

class PeerName {
 public:
  /// An address with or without its port; or the rank, pid or host of a traced process. Throws InputError.
  explicit PeerName(std::string_view typed);

  [[nodiscard]] bool matches(const Process& peer) const;
  [[nodiscard]] bool matches(const Connection& connection) const;
  [[nodiscard]] bool matches(const Qp& qp) const;
  [[nodiscard]] bool matches(const Endpoint& end) const;
  /// Throws an InputError that lists some peers, unless a connection or a QP of the job leads to this one.
  void require_in(const Job& job) const;

 private:
  std::string text_;
  Endpoint endpoint_;
};

}  // namespace rdmatrace::model
