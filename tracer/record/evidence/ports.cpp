#include "tracer/record/evidence/ports.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "tracer/api/counters.hpp"
#include "tracer/api/facts.hpp"
#include "tracer/config/small_file.hpp"
#include "tracer/config/store.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/loader/real_function.hpp"
#include "tracer/record/runtime/clock.hpp"
#include "tracer/record/runtime/per_process.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/objects.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {
namespace {

using api::CallId;

constexpr unsigned kMaxPorts = 8;
constexpr size_t kMaxGids = 32;
constexpr size_t kMaxCounters = 64;

/// Reading a card's counters takes milliseconds.
RDMATRACE_PER_PROCESS RateLimit<6, kSecondNs> snapshots;

/// What a port's counters were when the process first used it. Entries are never changed or freed.
struct FirstCounters {
  std::string port_path;
  std::vector<api::Counter> counters;
  const FirstCounters* next;
};
RDMATRACE_PER_PROCESS std::atomic<const FirstCounters*> first_counters;

/// A bit for each context that has had no PD yet. Of two that share a bit, one goes without its first counters.
RDMATRACE_PER_PROCESS std::atomic<uint64_t> uncounted_contexts;

/// The library's own function, so that our queries do not pass through our hooks.
template <class Function>
Function* verb(CallId id) {
  return reinterpret_cast<Function*>(real_function(api::call(id), 0));
}

void read_gids(ibv_context* context, api::PortFact& port, std::vector<api::Gid>& gids) {
  const auto length = static_cast<size_t>(std::clamp(port.attr.gid_tbl_len, 0, 4096));
  if (auto* query_table = verb<decltype(_ibv_query_gid_table)>(CallId::_ibv_query_gid_table)) {
    std::vector<ibv_gid_entry> entries(512);
    const ssize_t count = query_table(context, entries.data(), entries.size(), 0, sizeof(ibv_gid_entry));
    for (const ibv_gid_entry& entry : std::span(entries).first(std::clamp<ssize_t>(count, 0, 512))) {
      if (entry.port_num == port.port_num)
        gids.push_back({entry.gid_index, static_cast<int32_t>(entry.gid_type), entry.gid, {}});
    }
    port.all_gids = count >= 0 && gids.size() <= kMaxGids;
    gids.resize(std::min(gids.size(), kMaxGids));
    if (count >= 0) return;
  }
  auto* query = verb<decltype(ibv_query_gid)>(CallId::ibv_query_gid);
  port.all_gids = query != nullptr && length <= kMaxGids;
  for (uint32_t index = 0; query != nullptr && index < std::min(length, kMaxGids); ++index) {
    ibv_gid gid{};
    if (query(context, port.port_num, static_cast<int>(index), &gid) != 0) port.all_gids = 0;
    if (gid.global.interface_id != 0) gids.push_back({index, -1, gid, {}});
  }
}

void read_folder(const std::string& folder_path, std::vector<api::Counter>& counters) {
  const int folder = open(folder_path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  const std::vector<std::string> names = config::names_in(folder);
  close(folder);
  for (const std::string& name : names) {
    // Each read of a card's counter is a command to its firmware.
    if (api::counter_kind(name) == api::CounterKind::Traffic) continue;
    std::array<char, 32> text{};
    api::Counter counter{};
    counter.value = std::strtoull(config::read_small_file((folder_path + name).c_str(), text).data(), nullptr, 10);
    name.copy(counter.name, sizeof counter.name - 1);
    if (counter.value != 0 && counters.size() < kMaxCounters) counters.push_back(counter);
  }
}

enum class Counters { None, First, Fresh };

void read_counters(const std::string& port_path, Counters which, std::vector<api::Counter>& counters) {
  for (const FirstCounters* known = first_counters.load(std::memory_order_acquire);
       which == Counters::First && known != nullptr; known = known->next) {
    if (known->port_path != port_path) continue;
    counters = known->counters;
    return;
  }
  read_folder(port_path + "/hw_counters/", counters);
  read_folder(port_path + "/counters/", counters);
  if (which != Counters::First) return;
  auto* added = new FirstCounters{port_path, counters, first_counters.load(std::memory_order_relaxed)};
  while (!first_counters.compare_exchange_weak(added->next, added, std::memory_order_acq_rel)) {
  }
}

void record_port(Thread& thread, ibv_context* context, uint32_t number, format::ObjectId kept_with, Counters which) {
  api::PortFact port{};
  port.context = context;
  port.port_num = number;
  auto* query = verb<int(ibv_context*, uint8_t, ibv_port_attr*)>(CallId::ibv_query_port);
  if (query == nullptr || query(context, number, &port.attr) != 0) return;
  std::vector<api::Gid> gids;
  std::vector<api::Counter> counters;
  read_gids(context, port, gids);
  const char* device_path = context->device->ibdev_path;
  if (*device_path == '/') {
    const std::string path = std::string(device_path) + "/ports/" + std::to_string(number);
    with_spare_descriptors([&] {
      for (api::Gid& gid : gids)
        config::read_small_file((path + "/gid_attrs/ndevs/" + std::to_string(gid.index)).c_str(), gid.netdev);
      if (which != Counters::None) read_counters(path, which, counters);
    });
  }
  // Counters are slow to read. A link that went down meanwhile must not look as if it had come back.
  if (which == Counters::Fresh && query(context, number, &port.attr) != 0) return;
  port.gids = {gids.data(), gids.size()};
  port.counters = {counters.data(), counters.size()};
  port.no_counters = which == Counters::None;
  record_fact(thread, CallId::fact_port, &port, kept_with);
}

void record_all(Thread& thread, ibv_context* context, format::ObjectId kept_with, Counters which) {
  on_private_stack([&] {
    if (!is_readable(context, sizeof *context) || !is_readable(context->device, sizeof(ibv_device))) return;
    ibv_device_attr attr{};
    auto* query = verb<decltype(ibv_query_device)>(CallId::ibv_query_device);
    const bool answered = query != nullptr && may_make_system_calls() && query(context, &attr) == 0;
    const api::DeviceFact device = {context, context->device->name, answered ? &attr : nullptr};
    if (kept_with != 0 && which == Counters::None) record_fact(thread, CallId::fact_device, &device, kept_with);
    for (uint32_t port = 1; port <= std::min<unsigned>(attr.phys_port_cnt, kMaxPorts); ++port)
      record_port(thread, context, port, kept_with, which);
  });
}

uint64_t bit_of(format::ObjectId context) { return uint64_t{1} << format::number_of(context) % 64; }

}  // namespace

void record_device(Thread& thread, ibv_context* context, format::ObjectId id) {
  uncounted_contexts.fetch_or(bit_of(id), std::memory_order_relaxed);
  record_all(thread, context, id, Counters::None);
}

void record_first_counters(Thread& thread, ibv_context* context) {
  const Object* known = find_object(thread, ObjectKind::Context, context);
  const format::ObjectId id = known != nullptr ? load_relaxed(known->id) : 0;
  if (id != 0 && (uncounted_contexts.fetch_and(~bit_of(id), std::memory_order_relaxed) & bit_of(id)) != 0)
    record_all(thread, context, id, Counters::First);
}

void record_ports(Thread& thread, ibv_context* context, bool holds_cq_lock) {
  if (context == nullptr || !snapshots.allow()) return;
  record_all(thread, context, 0, holds_cq_lock ? Counters::None : Counters::Fresh);
  if (holds_cq_lock) thread.owes_counters_of = context;
}

void record_owed_counters(Thread& thread) {
  auto* context = static_cast<ibv_context*>(std::exchange(thread.owes_counters_of, nullptr));
  // A program that left its poll unfinished may have closed the device since.
  if (find_object(thread, ObjectKind::Context, context) != nullptr) record_all(thread, context, 0, Counters::Fresh);
}

}  // namespace rdmatrace::record
