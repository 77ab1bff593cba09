#include "viewer/stats/port_counters.hpp"

#include <sstream>

#include "tracer/api/counters.hpp"

namespace rdmatrace::stats {
namespace {

/// By device, port and name.
using Rises = std::map<std::tuple<std::string, uint32_t, std::string>, uint64_t>;

/// Libraries open every device to look at it, so a process that has QPs used only the devices of those.
std::map<std::string, const model::Device*> devices_used(const model::Process& process) {
  std::map<std::string, const model::Device*> used;
  for (const auto& qp : process.qps) {
    if (const model::Device* device = process.device(qp->context)) used.emplace(device->name, device);
  }
  if (!used.empty()) return used;
  for (const auto& [id, device] : process.devices) used.emplace(device.name, &device);
  return used;
}

Rises sampled_rises(const read::Trace& trace, Time since, Time until) {
  Rises rises;
  std::string body;
  for (const read::Chunk& chunk : trace.chunks()) {
    if (chunk.header.kind != format::ChunkKind::PortCounters || !trace.read_chunk(chunk, body)) continue;
    std::istringstream lines(body);
    Time from = 0;
    Time to = 0;
    for (CounterRise line; lines >> from >> to >> line.device >> line.port >> line.name >> line.rise;) {
      if (to >= since && from <= until) rises[{line.device, line.port, line.name}] += line.rise;
    }
    break;  // `run` adds only one.
  }
  return rises;
}

void add_recorded_rises(const model::Device& device, Time since, Time until, Rises& rises) {
  for (const auto& [number, port] : device.ports) {
    const model::PortState* before = port.counted_by(since);
    const model::PortState* after = port.counted_by(until);
    if (before == nullptr || after == nullptr) continue;
    for (const auto& [name, value] : after->counters) {
      uint64_t& rise = rises[{device.name, number, name}];
      rise = std::max(rise, after->rise_since(*before, name));
    }
  }
}

}  // namespace

std::vector<CounterRise> counters_that_rose(const Processes& processes, Time since, Time until) {
  std::map<std::string, Rises> by_host;
  for (const model::Process* process : processes) {
    const auto used = devices_used(*process);
    Rises own = sampled_rises(*process->trace, since, until);
    for (const auto& [name, device] : used) add_recorded_rises(*device, since, until, own);
    for (const auto& [counter, rise] : own) {
      const auto& [device, port, name] = counter;
      if (rise == 0 || !used.contains(device) || api::counter_kind(name) == api::CounterKind::Traffic) continue;
      uint64_t& most = by_host[process->trace->process().host][counter];
      most = std::max(most, rise);
    }
  }
  std::vector<CounterRise> all;
  for (const auto& [host, rises] : by_host) {
    for (const auto& [counter, rise] : rises)
      all.push_back({host, std::get<0>(counter), std::get<1>(counter), std::get<2>(counter), rise});
  }
  std::stable_sort(all.begin(), all.end(), [](const CounterRise& a, const CounterRise& b) {
    return std::pair(api::counter_kind(a.name), b.rise) < std::pair(api::counter_kind(b.name), a.rise);
  });
  return all;
}

}  // namespace rdmatrace::stats
