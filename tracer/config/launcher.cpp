#include "tracer/config/launcher.hpp"

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace rdmatrace::config {
namespace {

struct Variables {
  const char* rank;
  const char* world_size;
  const char* job;
  const char* step;
};

constexpr Variables kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "MASTER_PORT"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", nullptr},
    {"PMIX_RANK", "SLURM_NTASKS", "PMIX_NAMESPACE", nullptr},
    {"PMI_RANK", "PMI_SIZE", "PMI_JOBID", "PMI_KVSNAME"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID", "SLURM_STEP_ID"},
};

std::string_view variable(const char* name) {
  const char* value = name != nullptr ? std::getenv(name) : nullptr;  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

int number(const char* name) {
  const std::string_view text = variable(name);
  int value = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() && value >= 0 ? value : -1;
}

std::string job_of(const Variables& names) {
  std::string job(variable(names.job));
  if (job == "none") job.clear();  // torchrun's default.
  if (!job.empty() && !variable(names.step).empty()) job += '.';
  return job.append(variable(names.step));
}

}  // namespace

Launcher find_launcher() {
  for (const Variables& names : kLaunchers) {
    Launcher found{number(names.rank), number(names.world_size), job_of(names)};
    // RANK alone is too common a word to mean a launcher.
    if (found.rank < 0 || (&names == kLaunchers && found.world_size < 0)) continue;
    if (found.job.empty()) found.job = job_of(std::end(kLaunchers)[-1]);
    found.job = file_name_part(found.job.substr(0, 100));
    return found;
  }
  return {};
}

std::string file_name_part(std::string text) {
  for (char& c : text) {
    const bool plain =
        (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' || c == '.';
    if (!plain) c = '_';
  }
  return text;
}

}  // namespace rdmatrace::config
