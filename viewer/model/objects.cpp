#include "viewer/model/objects.hpp"

#include <algorithm>

namespace rdmatrace::model {

const GidEntry* PortState::gid_at(uint32_t index) const {
  const auto found =
      std::find_if(gids.begin(), gids.end(), [&](const GidEntry& entry) { return entry.index == index; });
  return found != gids.end() ? &*found : nullptr;
}

const PortState& Port::near(Time time) const {
  const auto found =
      std::find_if(states.begin(), states.end(), [&](const PortState& state) { return state.time >= time; });
  return found != states.end() ? *found : states.back();
}

Path Path::from(const read::Value& ah_attr) {
  const read::Value grh = ah_attr["grh"];
  return {ah_attr["is_global"].number() != 0, grh["dgid"].gid(), static_cast<uint8_t>(grh["sgid_index"].number()),
          static_cast<uint16_t>(ah_attr["dlid"].number()), static_cast<uint8_t>(ah_attr["port_num"].number())};
}

}  // namespace rdmatrace::model
