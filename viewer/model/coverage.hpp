// What the traces of a job cover, and what they do not.
#pragma once

#include <set>

#include "viewer/model/job.hpp"

namespace rdmatrace::model {

struct Coverage {
  std::set<std::string> hosts;
  read::Time until = 0;
  read::Time whole_from = 0;  // All traffic after this is there.
  std::vector<int> missing_ranks;
  std::vector<std::string> blind_spots;
};

Coverage coverage_of(const Job& job);

/// A line for each kind of loss or hidden data path in the traces themselves.
std::vector<std::string> blind_spots_of(const Job& job);

}  // namespace rdmatrace::model
