// What the processes of a job ran on and left behind, with the like put together.
#pragma once

#include "viewer/symbols/symbolizer.hpp"
#include "viewer/views/summary/summary.hpp"

namespace rdmatrace::summary {

/// Something that is true of these processes.
struct Group {
  std::string text;  // Safe to print.
  Processes processes;
  uint64_t count = 0;
};

struct Library {
  std::string name;     // Untrusted, as is the version.
  std::string version;  // What follows ".so." in the file's name, which need not be the release's number.
};

/// The libraries of the RDMA stack that the process had loaded.
std::vector<Library> libraries_of(const read::Trace& trace);

/// Calls visit(id, object) for each object that the program made and did not destroy.
void each_leak(const model::Process& process,
               const std::function<void(read::ObjectId, const model::LiveObject&)>& visit);

/// The rarest first, since that is where to look.
std::vector<Group> endings(const Processes& processes);
/// These three give the commonest first.
std::vector<Group> libraries(const Processes& processes);
std::vector<Group> ports(const Processes& processes);
std::vector<Group> leaks(const Processes& processes, symbols::Symbolizer& symbolizer);

size_t count_hosts(const model::Job& job);

}  // namespace rdmatrace::summary
