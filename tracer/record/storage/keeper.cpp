#include "tracer/record/storage/keeper.hpp"

#include <algorithm>

#include "tracer/api/calls.hpp"

namespace rdmatrace::record {
namespace {

enum class Role { Other, Describes, Changes, Ends };

Role role_of(const format::CallRecord& record) {
  if (record.object == 0 || record.call >= api::kCallCount) return Role::Other;
  if ((record.flags & (format::kFailed | format::kAbandoned)) != 0) return Role::Other;
  const api::Call& call = api::kCalls[record.call];
  if (call.call_class == format::CallClass::Fact)
    return api::id_of(call) == api::CallId::fact_incident ? Role::Other : Role::Describes;
  if (call.has(format::kCreates)) return Role::Describes;
  if (call.has(format::kDestroys)) return Role::Ends;
  return call.has(format::kModifies) ? Role::Changes : Role::Other;
}

bool is_queue(format::ObjectId id) {
  using enum format::ObjectKind;
  const format::ObjectKind kind = format::kind_of(id);
  return kind == Qp || kind == Cq || kind == Srq || kind == Wq || kind == Context;
}

}  // namespace

void Keeper::note(const format::CallRecord& record, Milestone milestone) {
  const Role role = role_of(record);
  if (role == Role::Describes) {
    Life& life = lives_[record.object];
    if (life.descriptions++ == 0) life.born = record.start_ticks;
  } else if (role == Role::Changes) {
    // An id that a connection request brought has no call that made it.
    lives_.try_emplace(record.object, Life{.born = record.start_ticks});
    Changes& changes = changes_[record.object];
    constexpr auto kMilestones = static_cast<size_t>(Milestone::None);
    auto slot = static_cast<size_t>(milestone);
    if (milestone == Milestone::None) {
      slot += changes.others;
      changes.others = (changes.others + 1) % (changes.serials.size() - kMilestones);
    }
    changes.serials[slot] = record.serial;
  }
}

void Keeper::forget(format::ObjectId id) {
  lives_.erase(id);
  changes_.erase(id);
}

void Keeper::review(const format::CallRecord& record, const Budget& budget) {
  if (role_of(record) != Role::Ends) return;
  const auto life = lives_.find(record.object);
  if (life == lives_.end() || life->second.is_past) return;
  const bool affordable = is_queue(record.object) ? budget.keep_dead_queues : budget.keep_dead_others;
  const bool named = (affordable && record.end_ticks >= budget.traffic_since) || incidents_.covers(record.serial) ||
                     incidents_.any_between(life->second.born, record.end_ticks);
  life->second.is_past = !named;
}

Keeper::Worth Keeper::worth(const format::CallRecord& record) {
  if (incidents_.covers(record.serial)) return Worth::Always;
  const Role role = role_of(record);
  const auto life = role != Role::Other ? lives_.find(record.object) : lives_.end();
  if (life == lives_.end()) return Worth::Nothing;
  if (role == Role::Ends && life->second.descriptions != 0) return Worth::Always;
  if (life->second.is_past) return Worth::Nothing;
  if (role != Role::Changes) return Worth::IfRoom;
  const auto& serials = changes_[record.object].serials;
  return std::count(serials.begin(), serials.end(), record.serial) != 0 ? Worth::IfRoom : Worth::Nothing;
}

void Keeper::note_dropped(const format::CallRecord& record) {
  const Role role = role_of(record);
  if (role == Role::Ends) forget(record.object);
  const auto life = role == Role::Describes ? lives_.find(record.object) : lives_.end();
  // Also for an object that is never destroyed, or there would be no end to what is remembered.
  if (life != lives_.end() && life->second.descriptions != 0 && --life->second.descriptions == 0) forget(record.object);
}

}  // namespace rdmatrace::record
