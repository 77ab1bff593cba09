#include "viewer/model/process.hpp"

#include <algorithm>
#include <csignal>

#include "viewer/glossary/providers.hpp"

namespace rdmatrace::model {

std::optional<Time> Process::handled_stop() const {
  constexpr Time kLongestGrace = 60 * read::kSecond;
  // SIGHUP asks a server to reload.
  if (ending().handled_signal != SIGTERM && ending().handled_signal != SIGINT) return std::nullopt;
  const Time handled = trace->clock().time(trace->header().handled.ticks);
  return end_time() - handled < kLongestGrace ? std::optional(handled) : std::nullopt;
}

Fate Process::fate() const {
  constexpr int kShellsSignalBase = 128;
  const auto asks_to_stop = [](int signal) {
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
  };
  const int status = ending().status;
  if (ending().fault != 0) return Fate::Crashed;
  // What handles the request to stop may exit with any status, or be killed for taking too long.
  if (handled_stop() && (ending().how != read::Ending::How::Exit || status != 0)) return Fate::ToldToStop;
  switch (ending().how) {
    case read::Ending::How::Unknown: return Fate::Unrecorded;
    case read::Ending::How::Running: return Fate::Running;
    case read::Ending::How::Exec: return Fate::Finished;
    case read::Ending::How::Exit:
      return status == 0 ? Fate::Finished : asks_to_stop(status - kShellsSignalBase) ? Fate::ToldToStop : Fate::GaveUp;
    case read::Ending::How::Signal: break;
  }
  return status == SIGABRT ? Fate::GaveUp : asks_to_stop(status) ? Fate::ToldToStop : Fate::Killed;
}

bool Process::is_stopped() const {
  return knows(kEnding) && (activity ? activity->state : stillness.state) == config::Activity::State::Stopped;
}

bool Process::ended_badly() const {
  const Fate own = fate();
  return own == Fate::GaveUp || own == Fate::Crashed || own == Fate::Killed;
}

bool Process::lacks_failures(uint32_t status) const {
  return !knows(kTraffic) && status < failures_seen.size() &&
         trace->header().failed_completions[status].count > failures_seen[status];
}

std::optional<Time> Process::known_until() const {
  return activity ? std::optional(std::clamp(activity->seen_ns, last_seen, read::kEndOfTime)) : ending().time;
}

const Device* Process::device(ObjectId context) const { return find_in(devices, context); }

const glossary::Provider& Process::provider(ObjectId context) const {
  const Device* found = device(context);
  if (found == nullptr) return glossary::provider_of(0, 0);
  return glossary::provider_of(found->limits["vendor_id"].number(), found->limits["vendor_part_id"].number(),
                               found->name);
}

const Port* Process::port(ObjectId context, uint32_t number) const {
  const Device* owner = device(context);
  return owner != nullptr ? find_in(owner->ports, number) : nullptr;
}

std::optional<Time> Process::seen_active(ObjectId context, uint32_t number) const {
  const Device* owner = device(context);
  const std::string ports = read::active_ports(*trace);
  if (owner == nullptr || ports.find('\n' + owner->name + ' ' + std::to_string(number) + '\n') == std::string::npos)
    return std::nullopt;
  return std::clamp<Time>(std::strtoll(ports.c_str(), nullptr, 10), 0, read::kEndOfTime);
}

std::optional<Time> Process::limit_spent(ObjectId srq) const {
  const Srq* queue = find_in(srqs, srq);
  const auto spent = std::ranges::find_if(async_events, [&](const AsyncEvent& event) {
    return queue != nullptr && event.element == srq && event.last_time >= queue->limit_armed;
  });
  return spent != async_events.end() && knows(kControlCalls, spent->last_time) ? std::optional(spent->last_time)
                                                                               : std::nullopt;
}

const Qp* Process::qp(ObjectId id) const {
  if (!qps_by_id.empty()) {
    const auto after = std::ranges::upper_bound(qps_by_id, id, {}, &Qp::id);
    return after != qps_by_id.begin() && after[-1]->id == id ? after[-1] : nullptr;
  }
  const auto found = std::find_if(qps.rbegin(), qps.rend(), [&](const auto& each) { return each->id == id; });
  return found != qps.rend() ? found->get() : nullptr;
}

const Region* Process::region(ObjectId context, uint32_t key, bool remote, Time time) const {
  const Device* wanted = device(context);
  const auto rank = [&](const Region& each) {
    const bool made = each.life.made.time <= time;
    const bool alive = made && !each.life.ended_before(time);
    return std::tuple(alive, made, each.context == context, made ? each.life.made.time : -each.life.made.time);
  };
  const Region* best = nullptr;
  const auto consider = [&](const Region& each) {
    if ((remote ? each.rkey : each.lkey) != key || (!remote && format::kind_of(each.id) != ObjectKind::Mr)) return;
    if (each.life.made.time - time > read::kSecond) return;  // Less may be the error of another host's clock.
    // A key means something only on its own device, through whichever context.
    const Device* own = device(each.context);
    if (own != nullptr && wanted != nullptr && own->name != wanted->name) return;
    if (best == nullptr || rank(each) > rank(*best)) best = &each;
  };
  auto each = std::partition_point(regions.begin(), regions.end(), [&](const Region& r) { return r.rkey < key; });
  for (; each != regions.end() && each->rkey == key; ++each) consider(*each);
  // Most providers give both keys one value.
  if (best == nullptr && !remote) std::for_each(regions.begin(), regions.end(), consider);
  return best;
}

std::vector<Operand> Process::operands(const read::Value& args) const {
  constexpr size_t kMostOperands = 8;
  std::vector<Operand> all;
  each_input(args, [&](const read::Value& field, const read::Value& /*holder*/) {
    const LiveObject* object = find_in(live, field.handle());
    if (object == nullptr || all.size() == kMostOperands) return;
    Operand& operand = all.emplace_back(Operand{field.member()->name, field.handle(), *object});
    if (const CmId* id = find_in(ids, operand.id)) operand.object.context = id->context;
    const Srq* srq = find_in(srqs, operand.id);
    if (srq != nullptr && knows(kTraffic)) operand.unpolled = srq->receives.pending.size();
    const Cq* cq = find_in(cqs, operand.id);
    for (const Qp* user : cq != nullptr ? std::span(cq->qps) : std::span<Qp* const>()) {
      const Counts& counts = user->counts;
      if (user->send_cq == operand.id && knows(kTraffic))
        operand.unpolled += counts.signalled - std::min(counts.signalled, counts.sends_done + counts.errors);
    }
  });
  return all;
}

std::optional<bool> Process::same_domain(ObjectId pd, ObjectId other) const {
  if (pd == other) return true;
  const Pd* first = find_in(pds, pd);
  const Pd* second = find_in(pds, other);
  if (first == nullptr || second == nullptr || first->root == 0 || second->root == 0) return std::nullopt;
  return first->root == second->root;
}

bool share_a_clock(const Process& a, const Process& b) {
  return a.trace->header().boot_id == b.trace->header().boot_id && a.trace->process().host == b.trace->process().host;
}

}  // namespace rdmatrace::model
