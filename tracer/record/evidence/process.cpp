#include "tracer/record/evidence/process.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <climits>

#include "tracer/api/facts.hpp"
#include "tracer/config/small_file.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/private_stack.hpp"

namespace rdmatrace::record {
namespace {

/// Only these are recorded, since the rest of an environment may hold secrets.
constexpr std::string_view kRecordedVariables[] = {
    "UCX_TLS=",        "UCX_NET_DEVICES=",   "UCX_IB_GID_INDEX=", "FI_PROVIDER=",   "FI_EFA_USE_DATA_PATH_DIRECT=",
    "NCCL_IB_HCA=",    "NCCL_IB_GID_INDEX=", "NCCL_IB_TIMEOUT=",  "RDMAV_DRIVERS=", "IBV_DRIVERS=",
    "RDMAV_FORK_SAFE="};

const char* unless_empty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace

void record_process(Thread& thread, const config::Launcher& launcher) {
  std::array<char, 2048> command_line{};
  size_t length = 0;
  with_spare_descriptors([&] { length = config::read_small_file("/proc/self/cmdline", command_line).size(); });
  std::vector<const char*> argv;
  for (size_t at = 0; at < length; at += std::string_view(argv.back()).size() + 1) argv.push_back(&command_line[at]);

  std::vector<const char*> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const auto matches = [&](std::string_view name) { return std::string_view(*entry).starts_with(name); };
    if (std::any_of(std::begin(kRecordedVariables), std::end(kRecordedVariables), matches)) variables.push_back(*entry);
  }

  std::array<char, PATH_MAX> exe{};
  const bool has_exe = readlink("/proc/self/exe", exe.data(), exe.size() - 1) > 0;
  utsname system{};
  uname(&system);
  const Environment& start = environment();
  const api::ProcessFact fact = {
      .exe = has_exe ? exe.data() : nullptr,
      .argv = {argv.data(), argv.size()},
      .environment = {variables.data(), variables.size()},
      .kernel = system.release,
      .job = unless_empty(launcher.job),
      .run = unless_empty(start.settings.run),
      .inject = unless_empty(start.settings.inject),
      .rank = launcher.rank,
      .world_size = launcher.world_size,
      .ppid = static_cast<uint32_t>(getppid()),
      .uid = geteuid(),
      .forked = getpid() != start.loaded_pid,
      .signals = start.settings.signals,
  };
  record_lasting_fact(thread, api::CallId::fact_process, &fact);
}

}  // namespace rdmatrace::record
