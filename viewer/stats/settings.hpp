// The settings that a process's libraries were given in its environment.
#pragma once

#include <map>
#include <string>

#include "viewer/model/job.hpp"

namespace rdmatrace::stats {

/// By name. Both are untrusted. What a launcher sets to wire up each rank, such as an address, is left out.
std::map<std::string, std::string> settings_of(const model::Process& process);

/// A variable on which a few ranks of a job differ from all the rest.
struct OddSetting {
  std::string name;
  std::optional<std::string> value;  // None if it is not set.
  std::optional<std::string> usual;
  std::vector<const model::Process*> ranks;
};

std::vector<OddSetting> odd_settings(const model::Job& job);

}  // namespace rdmatrace::stats
