#include "viewer/stats/settings.hpp"

#include <algorithm>

namespace rdmatrace::stats {
namespace {

using Ranks = std::vector<const model::Process*>;

constexpr std::string_view kSetByLaunchers[] = {"OMPI_MCA_orte_", "OMPI_MCA_prte_",        "OMPI_MCA_ess",
                                                "OMPI_MCA_pmix",  "OMPI_MCA_initial_wdir", "OMPI_MCA_shmem_RUNTIME",
                                                "NCCL_COMM_ID=",  "OMPI_MCA_num_procs=",   "FI_PSM3_UUID="};

void add_odd_settings(const Ranks& ranks, std::vector<OddSetting>& odd) {
  std::map<std::string, std::map<std::optional<std::string>, Ranks>> by_name;
  for (const model::Process* rank : ranks) {
    for (auto& [name, value] : settings_of(*rank)) by_name[name][std::move(value)].push_back(rank);
  }
  for (auto& [name, by_value] : by_name) {
    size_t have_it = 0;
    size_t most = 0;
    std::optional<std::string> usual;
    for (const auto& [value, those] : by_value) {
      have_it += those.size();
      if (those.size() > most) std::tie(most, usual) = std::pair(those.size(), value);
    }
    if (ranks.size() - have_it > most) std::tie(most, usual) = std::pair(ranks.size() - have_it, std::nullopt);
    // With no clear majority it is meant to differ, as the device of each local rank is.
    if (3 * most < 2 * ranks.size()) continue;
    if (usual && have_it < ranks.size()) {
      Ranks with_it;
      for (const auto& [value, those] : by_value) with_it.insert(with_it.end(), those.begin(), those.end());
      std::ranges::sort(with_it);
      std::ranges::copy_if(ranks, std::back_inserter(by_value[std::nullopt]),
                           [&](const model::Process* rank) { return !std::ranges::binary_search(with_it, rank); });
    }
    for (auto& [value, those] : by_value) {
      if (value != usual) odd.push_back({name, value, usual, std::move(those)});
    }
  }
}

}  // namespace

std::map<std::string, std::string> settings_of(const model::Process& process) {
  std::map<std::string, std::string> settings;
  for (const std::string& entry : process.trace->process().environment) {
    const size_t equals = entry.find('=');
    const auto starts_it = [&](std::string_view prefix) { return entry.starts_with(prefix); };
    if (equals != std::string::npos && std::ranges::none_of(kSetByLaunchers, starts_it))
      settings.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return settings;
}

std::vector<OddSetting> odd_settings(const model::Job& job) {
  std::vector<OddSetting> odd;
  for (const Ranks& ranks : job.launches()) add_odd_settings(ranks, odd);
  return odd;
}

}  // namespace rdmatrace::stats
