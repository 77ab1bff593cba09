// Who a process is within a parallel job, by the variables that launchers set.
#pragma once

#include <string>

namespace rdmatrace::config {

struct Launcher {
  int rank = -1;
  int world_size = -1;
  std::string job;  // The same for all ranks of a job, and safe as a file name. May be empty.
};

/// Reads the variables of torchrun, Open MPI, PMIx, PMI and Slurm. The launcher that runs innermost wins.
Launcher find_launcher();

/// `text` with all but letters, digits, dots, dashes and underscores replaced.
std::string file_name_part(std::string text);

}  // namespace rdmatrace::config
