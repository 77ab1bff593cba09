// Joins each QP to the one that it sends to. Numbers repeat across devices and over time, and clocks disagree.
#include <algorithm>
#include <cstdlib>
#include <set>

#include "viewer/model/job.hpp"

namespace rdmatrace::model {
namespace {

/// How far apart two hosts' clocks may be, with nothing else to show that two QPs belong together.
constexpr Time kClockSlack = Time{600} * 1'000'000'000;
constexpr ptrdiff_t kCandidatesEachWay = 128;
constexpr uint32_t kPsnMask = 0xffffff;

uint64_t hash_of(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }
uint64_t hash_of(const Gid& gid) { return hash_of({reinterpret_cast<const char*>(gid.data()), gid.size()}); }
uint64_t hash_of_lid(uint16_t lid) { return hash_of(std::to_string(lid)); }
uint64_t key_of_lid(uint32_t qp_num, uint16_t lid) { return key_of(qp_num, hash_of_lid(lid)); }
uint64_t key_of_anywhere(uint32_t qp_num) { return key_of(qp_num, 0); }

std::pair<uint64_t, Time> key_and_age(const std::pair<uint64_t, Qp*>& entry) {
  return {entry.first, entry.second->life.made.time};
}

/// Its own port; or, before it has chosen one, any of its device's.
template <class Visit>
void each_port_state(const Qp& qp, const Visit& visit) {
  const Device* device = qp.process->device(qp.context);
  if (device == nullptr) return;
  for (const auto& [number, port] : device->ports) {
    if (qp.port == 0 || qp.port == number) std::for_each(port.states.begin(), port.states.end(), visit);
  }
}

bool is_zero(const Gid& gid) { return gid == Gid{}; }

/// Between InfiniBand subnets, dlid is a router's or one that stands for the peer's switch, and only the GID tells the
/// port. A fabric with routers gives its subnets other prefixes than the default.
bool may_be_routed(const Path& path) {
  constexpr std::array<uint8_t, 8> kDefaultPrefix = {0xfe, 0x80};
  return path.is_global && !is_zero(path.dgid) &&
         !std::equal(kDefaultPrefix.begin(), kDefaultPrefix.end(), path.dgid.begin());
}

/// The last moment at which it is known to have existed.
Time last_known(const Qp& qp) {
  if (qp.life.ended) return qp.life.ended->time;
  return std::max(qp.process->ending().time.value_or(0), qp.process->last_seen);
}

/// How long before or after the other one of them lived; 0 if they overlap.
Time gap_between(const Qp& a, const Qp& b) {
  // A process that was killed, or still runs, lived on past its last call. Its number was not reused meanwhile.
  const auto end = [&](const Qp& qp) {
    const bool is_open = !qp.life.ended && !qp.process->ending().time && share_a_clock(*a.process, *b.process);
    return is_open ? read::kEndOfTime : last_known(qp);
  };
  return std::max<Time>({a.life.made.time - end(b), b.life.made.time - end(a), 0});
}

bool could_be_contemporaries(const Qp& sender, const Qp& candidate, Time time) {
  const Time gap = gap_between(sender, candidate);
  // Its number had to be known before it could be sent to. A reset keeps the number, so the next life will do.
  if (share_a_clock(*sender.process, *candidate.process))
    return gap == 0 && (candidate.life.made.time <= time || candidate.follows_reset);
  const read::ProcessInfo& ours = sender.process->trace->process();
  const read::ProcessInfo& theirs = candidate.process->trace->process();
  if (ours.host == theirs.host) return gap == 0;
  const bool by_psn = points_back(candidate, sender) && psns_agree(sender, candidate) && sender.sq_psn != sender.rq_psn;
  return gap <= kClockSlack || by_psn || (!ours.job.empty() && ours.job == theirs.job);
}

/// The higher, the likelier.
auto fitness(const Qp& sender, const Qp& candidate, Time time) {
  const Time since_made = std::abs(time - (candidate.connected ? candidate.connected->time : candidate.life.made.time));
  return std::tuple(points_back(candidate, sender), gap_between(sender, candidate) == 0, psns_agree(sender, candidate),
                    -since_made);
}

Time connect_time(const Qp& qp) { return qp.connected ? qp.connected->time : qp.life.made.time; }

bool is_same_object(const Qp& a, const Qp& b) { return a.process == b.process && a.id == b.id; }

/// A QP that is reset keeps its number. If it is connected to the same peer again, that peer now talks to this life.
void follow_reset(const Qp& life) {
  Qp& peer = const_cast<Qp&>(*life.peer);
  const Qp* earlier = peer.peer;
  if (earlier == nullptr || !is_same_object(*earlier, life) || earlier->life.made.time >= life.life.made.time ||
      peer.ended_by_reset)
    return;
  const bool had_failed = peer.failure && peer.failure->first_time < on_clock_of(peer, *earlier, connect_time(life));
  if (!had_failed) peer.peer = &life;
}

}  // namespace

uint64_t address_of(const Path& path) {
  return path.dlid != 0 && !path.is_global ? hash_of_lid(path.dlid) : hash_of(path.dgid);
}

std::vector<uint64_t> addresses_of(const Process& process) {
  std::set<uint64_t> all;
  for (const auto& [id, device] : process.devices) {
    for (const auto& [number, port] : device.ports) {
      for (const PortState& state : port.states) {
        for (int bits = 0; state.lid != 0 && bits < 1 << (state.lmc & 7); ++bits)
          all.insert(hash_of_lid(state.lid | bits));
        for (const GidEntry& entry : state.gids) all.insert(hash_of(entry.gid));
      }
    }
  }
  return {all.begin(), all.end()};
}

bool psns_agree(const Qp& sender, const Qp& receiver) {
  return sender.sq_psn && receiver.rq_psn && (*sender.sq_psn & kPsnMask) == (*receiver.rq_psn & kPsnMask);
}

bool points_back(const Qp& peer, const Qp& qp) {
  return peer.dest_qp_num == qp.qp_num && (!peer.path || leads_to(*peer.path, qp) != false);
}

std::optional<bool> leads_to(const Path& path, const Qp& qp) {
  bool is_known = false;
  bool found = false;
  each_port_state(qp, [&](const PortState& state) {
    if (state.lid != 0 && path.dlid != 0 && !may_be_routed(path)) {
      is_known = true;
      found = found || path.dlid >> (state.lmc & 7) == state.lid >> (state.lmc & 7);
    } else if (path.is_global && !is_zero(path.dgid)) {
      is_known = is_known || (state.has_all_gids && !state.gids.empty());
      found = found || std::any_of(state.gids.begin(), state.gids.end(),
                                   [&](const GidEntry& entry) { return entry.gid == path.dgid; });
    }
  });
  return found || is_known ? std::optional(found) : std::nullopt;
}

void Job::index_addresses() {
  for (Process& process : processes_) {
    for (const auto& qp : process.qps) {
      std::set<uint64_t> keys;
      bool is_complete = false;
      each_port_state(*qp, [&](const PortState& state) {
        if (state.lid != 0) keys.insert(key_of_lid(qp->qp_num, state.lid));
        for (const GidEntry& entry : state.gids) keys.insert(key_of(qp->qp_num, hash_of(entry.gid)));
        is_complete = is_complete || state.lid != 0 || (state.has_all_gids && !state.gids.empty());
      });
      if (!is_complete) keys.insert(key_of_anywhere(qp->qp_num));
      for (const uint64_t key : keys) by_address_.emplace_back(key, qp.get());
    }
  }
  std::ranges::stable_sort(by_address_, {}, key_and_age);
}

const Qp* Job::qp_at(const Qp& sender, const Path& path, uint32_t qp_num, Time time) const {
  std::vector<uint64_t> keys = {key_of(qp_num, hash_of(path.dgid)), key_of_anywhere(qp_num)};
  for (unsigned lmc = 0; lmc < 8 && path.dlid != 0; ++lmc) keys.push_back(key_of_lid(qp_num, path.dlid >> lmc << lmc));
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  const Qp* best = nullptr;
  for (const uint64_t key : keys) {
    // A number may have been used thousands of times, so only the QPs that were made nearest in time are tried.
    const auto next = std::ranges::lower_bound(by_address_, std::pair(key, time), {}, key_and_age);
    for (auto entry = next - std::min(next - by_address_.begin(), kCandidatesEachWay);
         entry != by_address_.end() && entry->first <= key && entry - next < kCandidatesEachWay; ++entry) {
      if (entry->first != key) continue;
      const Qp& candidate = *entry->second;
      if (candidate.qp_num != qp_num || !could_be_contemporaries(sender, candidate, time)) continue;
      // With no address to go by, only a QP that points back will do, or one in the same process.
      const bool by_default = points_back(candidate, sender) ||
                              (candidate.process == sender.process && candidate.context == sender.context);
      if (!leads_to(path, candidate).value_or(by_default)) continue;
      if (best == nullptr || fitness(sender, candidate, time) > fitness(sender, *best, time)) best = &candidate;
    }
  }
  return best;
}

void Job::join_peers() {
  std::vector<Qp*> connected;
  for (Process& process : processes_) {
    for (const auto& qp : process.qps) {
      if (!qp->dest_qp_num || !qp->path || qp->is_datagram()) continue;
      // A DC initiator may be older than the target of the request that failed.
      const Time time = qp->type == IBV_QPT_DRIVER && qp->failure ? qp->failure->polled.time : connect_time(*qp);
      qp->peer = qp_at(*qp, *qp->path, *qp->dest_qp_num, time);
      if (qp->peer != nullptr) connected.push_back(qp.get());
    }
  }
  // Where both ends were reset, the one that was connected again first was given its peer's old life.
  for (const Qp* qp : connected) {
    Qp& peer = const_cast<Qp&>(*qp->peer);
    const Qp* earlier = peer.peer;
    if (earlier != nullptr && earlier != qp && is_same_object(*earlier, *qp) && earlier->ended_by_reset &&
        earlier->peer != &peer && peer.follows_reset && earlier->life.made.time < qp->life.made.time)
      peer.peer = qp;
  }
  // A peer that is paired with another QP of our number belongs to another run.
  std::vector<Qp*> mistaken;
  std::copy_if(connected.begin(), connected.end(), std::back_inserter(mistaken), [](const Qp* qp) {
    const Qp* rival = qp->peer->peer;
    return rival != nullptr && rival != qp && !is_same_object(*rival, *qp) && rival->peer == qp->peer &&
           rival->qp_num == qp->qp_num && points_back(*qp->peer, *qp);
  });
  for (Qp* qp : mistaken) qp->peer = nullptr;
  for (const Qp* qp : connected) {
    if (qp->follows_reset && qp->peer != nullptr) follow_reset(*qp);
  }
  for (Qp* qp : connected) {
    if (qp->peer != nullptr) const_cast<Qp*>(qp->peer)->pointed_at_by.push_back(qp);
  }
}

Time on_clock_of(const Qp& qp, const Qp& other, Time time) {
  // SRD QPs are not connected, and do not number each other's messages.
  if (share_a_clock(*qp.process, *other.process) || qp.is_srd) return time;
  const auto same_message = [](const Qp& from, const Qp& to) {
    const auto sent = static_cast<uint32_t>(from.sends.last_message - from.base.messages);
    return from.sends.last_message_time != 0 && to.receives.last_message_time != 0 &&
           sent == static_cast<uint32_t>(to.receives.last_message - to.base.receives_done);
  };
  // No message arrives before it is sent, but it may be polled at any time after.
  const Time most =
      same_message(other, qp) ? qp.receives.last_message_time - other.sends.last_message_time : read::kEndOfTime;
  const Time least =
      same_message(qp, other) ? qp.sends.last_message_time - other.receives.last_message_time : -read::kEndOfTime;
  // Most clocks agree, so any sign of that is trusted: the others may come from a process that was late.
  const Time connected = connect_time(qp) - connect_time(other);
  const Time nearest = std::min({connected, most, least}, [](Time a, Time b) { return std::abs(a) < std::abs(b); });
  const Time offset = std::max(least, std::min(std::abs(nearest) < kUsualClockError ? nearest : connected, most));
  return std::clamp<Time>(time + offset, 0, read::kEndOfTime);
}

}  // namespace rdmatrace::model
