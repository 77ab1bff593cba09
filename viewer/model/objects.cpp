#include "viewer/model/objects.hpp"

#include <algorithm>

namespace rdmatrace::model {

const GidEntry* PortState::gid_at(uint32_t index) const {
  const auto found =
      std::find_if(gids.begin(), gids.end(), [&](const GidEntry& entry) { return entry.index == index; });
  return found != gids.end() ? &*found : nullptr;
}

uint64_t PortState::rise_since(const PortState& before, const std::string& counter) const {
  const auto value = [&](const PortState& each) {
    return each.counters.contains(counter) ? each.counters.at(counter) : 0;
  };
  return value(*this) - std::min(value(*this), value(before));
}

const PortState& Port::near(Time time) const {
  const auto found =
      std::find_if(states.begin(), states.end(), [&](const PortState& state) { return state.time >= time; });
  return found != states.end() ? *found : states.back();
}

const PortState* Port::counted_near(Time time) const {
  const PortState* found = nullptr;
  for (const PortState& state : states) {
    if (state.has_counters && (found == nullptr || found->time < time)) found = &state;
  }
  return found;
}

const PortState* Port::counted_by(Time time) const {
  const PortState* found = nullptr;
  for (const PortState& state : states) {
    if (state.has_counters && (found == nullptr || state.time <= time)) found = &state;
  }
  return found;
}

Path Path::from(const read::Value& ah_attr) {
  const read::Value grh = ah_attr["grh"];
  return {ah_attr["is_global"].number() != 0, grh["dgid"].gid(), static_cast<uint8_t>(grh["sgid_index"].number()),
          static_cast<uint16_t>(ah_attr["dlid"].number()), static_cast<uint8_t>(ah_attr["port_num"].number())};
}

}  // namespace rdmatrace::model
