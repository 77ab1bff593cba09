// How the processes of a job are related, other than by their QPs and ranks.
#include <algorithm>
#include <numeric>

#include "viewer/base/text.hpp"
#include "viewer/model/job.hpp"

namespace rdmatrace::model {

/// A port is used again, so the peer is the id with the opposite addresses that was made nearest in time.
void Job::join_ids() {
  using Ends = std::tuple<std::string_view, std::string_view, bool>;
  std::map<Ends, std::map<Time, CmId*>> by_ends;
  for (Process& process : processes_) {
    for (auto& [number, id] : process.ids) {
      id.process = &process;
      if (!id.source.empty() && !id.destination.empty())
        by_ends[{id.source, id.destination, id.is_passive}][id.life.made.time] = &id;
    }
  }
  for (const auto& [ends, ids] : by_ends) {
    const auto others = by_ends.find({std::get<1>(ends), std::get<0>(ends), !std::get<2>(ends)});
    if (others == by_ends.end()) continue;
    for (const auto& [made, id] : ids) {
      auto next = others->second.lower_bound(made);
      if (next == others->second.end() ||
          (next != others->second.begin() && made - std::prev(next)->first < next->first - made))
        --next;
      id->peer = next->second;
    }
  }
  // An id whose own peer has no trace has found that of another connection.
  for (const auto& [ends, ids] : by_ends) {
    for (const auto& [made, id] : ids) id->peer = id->peer != nullptr && id->peer->peer == id ? id->peer : nullptr;
  }
}

void Job::join_connections() {
  for (Process& process : processes_) {
    for (Connection& connection : process.connections) {
      const CmId* id = find_in(process.ids, connection.id);
      if (id != nullptr && id->peer != nullptr) connection.peer_process = id->peer->process;
    }
    for (const auto& qp : process.qps) {
      if (qp->connection != nullptr && qp->peer != nullptr)
        const_cast<Connection*>(qp->connection)->peer_process = qp->peer->process;
    }
  }
}

void Job::find_parents() {
  for (Process& child : processes_) {
    const read::ProcessInfo& info = child.info();
    const auto preference = [&](const Process& other) {
      return std::pair(other.info().pid == info.ppid, other.trace->start());
    };
    // Only a child that has used an object of its parent's needs to know it.
    if (!info.forked || child.knows(kKeys)) continue;
    for (const Process& other : processes_) {
      // After daemon() the parent has left, and the child no longer knows its pid.
      const bool has_left = other.end_time() < child.trace->start() && !other.live.empty() &&
                            !other.trace->is_running() && other.info().pid < info.pid && other.info().argv == info.argv;
      const bool fits = &other != &child && (other.info().pid == info.ppid || has_left) &&
                        share_a_clock(other, child) && other.info().exe == info.exe &&
                        other.trace->start() <= child.trace->start();
      if (fits && (child.parent == nullptr || preference(other) > preference(*child.parent))) child.parent = &other;
    }
  }
}

void Job::find_successors() {
  // A service's program stays the same when its arguments are mended or an upgrade moves it. Another program of the
  // service, such as a check before each start, proves nothing by ending well.
  const auto command_of = [](const Process& process) {
    const read::ProcessInfo& info = process.info();
    if (info.service.empty()) return std::tuple(info.service, info.exe, info.argv);
    return std::tuple(info.service, std::string(base::base_name(info.exe)), decltype(info.argv)());
  };
  std::map<decltype(command_of(processes_.front())), std::multimap<Time, const Process*>> good_starts;
  for (const Process& process : processes_) {
    if (!process.rank() && !process.ended_badly() && process.fate() != Fate::Unrecorded)
      good_starts[command_of(process)].emplace(process.trace->start(), &process);
  }
  for (Process& process : processes_) {
    if (process.rank() || process.fate() == Fate::Running) continue;
    const auto& starts = good_starts[command_of(process)];
    // Each start of a container may have a host name of its own.
    const auto next = std::find_if(starts.upper_bound(process.end_time()), starts.end(), [&](const auto& start) {
      return start.second->info().host == process.info().host ||
             start.second->trace->header().boot_id == process.trace->header().boot_id;
    });
    if (next != starts.end() && next->second->trace->start() > process.trace->start()) process.successor = next->second;
  }
}

void Job::find_groups() {
  std::vector<size_t> leaders(processes_.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](size_t index) {
    while (leaders[index] != index) index = leaders[index] = leaders[leaders[index]];
    return index;
  };
  for (const Process& process : processes_) {
    const auto join = [&](const Process& other) { leaders[leader_of(process.index)] = leader_of(other.index); };
    if (process.launch) join(*launches_[*process.launch].front());
    for (const auto& qp : process.qps) {
      if (qp->peer != nullptr) join(*qp->peer->process);
    }
  }
  groups_.resize(leaders.size());
  for (const Process& process : processes_) groups_[leader_of(process.index)].push_back(&process);
  std::erase_if(groups_, [](const auto& group) { return group.empty(); });
  for (size_t group = 0; group < groups_.size(); ++group) {
    for (const Process* member : groups_[group]) processes_[member->index].group = group;
  }
}

}  // namespace rdmatrace::model
