// Reads the ports' error and congestion counters while a command runs, from outside its process.
#pragma once

#include <memory>
#include <string>

#include "viewer/read/trace.hpp"

namespace rdmatrace::commands {

/// A driver can block a read of a counter for seconds, so a thread of its own reads them, and is never joined.
class PortSampler {
 public:
  /// The thread inherits the caller's signal mask, so make it after the Child.
  PortSampler();

  /// Takes a last sample, unless that takes more than a moment.
  void finish();
  /// A whole chunk to add to `trace`, with the counters that rose in its lifetime. Empty if none did.
  [[nodiscard]] std::string chunk_for(const read::Trace& trace) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rdmatrace::commands
