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
constexpr std::string_view kLibraryPrefixes[] = {"UCX_", "FI_", "NCCL_", "OMPI_MCA_", "RDMAV_", "IBV_", "MLX5_"};
/// Open MPI keeps its job's key in precondition_transports, and an env_list holds variables of any kind.
constexpr std::string_view kSignsOfASecret[] = {"key",  "token", "secret", "passw",   "passphrase", "_pass=",
                                                "auth", "cred",  "cookie", "private", "env_list",   "precondition"};
/// Keys that are not secret: the numbers of partitions, and the sizes and modes of memory keys.
constexpr std::string_view kHarmlessKeys[] = {"pkey", "rkey_", "mkey", "key_size"};

constexpr size_t kLongestVariable = 1024;
constexpr size_t kBytesPerFact = 3072;
constexpr size_t kMostVariableFacts = 8;

bool may_hold_a_secret(std::string_view entry) {
  std::string text(entry);
  std::transform(text.begin(), text.end(), text.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c + 32 : c; });
  for (const std::string_view harmless : kHarmlessKeys) {
    for (size_t at = 0; (at = text.find(harmless, at)) != std::string::npos;) text.erase(at, harmless.size());
  }
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  const bool has_login = has("://") && has("@");
  return has_login || std::any_of(std::begin(kSignsOfASecret), std::end(kSignsOfASecret), has);
}

void record_variables(Thread& thread) {
  std::vector<const char*> batch;
  size_t bytes = 0;
  size_t facts = 0;
  const auto record_batch = [&] {
    const api::VariablesFact fact = {{batch.data(), batch.size()}};
    if (!batch.empty() && facts++ < kMostVariableFacts) record_lasting_fact(thread, api::CallId::fact_variables, &fact);
    batch.clear();
    bytes = 0;
  };
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto matches = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (std::none_of(std::begin(kLibraryPrefixes), std::end(kLibraryPrefixes), matches) ||
        text.size() > kLongestVariable || may_hold_a_secret(text))
      continue;
    const size_t encoded = text.size() + sizeof(uint64_t);
    if (bytes + encoded > kBytesPerFact) record_batch();
    batch.push_back(*entry);
    bytes += encoded;
  }
  record_batch();
}

const char* unless_empty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace

void record_process(Thread& thread, const config::Launcher& launcher) {
  std::array<char, 2048> command_line{};
  size_t length = 0;
  with_spare_descriptors([&] { length = config::read_small_file("/proc/self/cmdline", command_line).size(); });
  std::vector<const char*> argv;
  for (size_t at = 0; at < length; at += std::string_view(argv.back()).size() + 1) argv.push_back(&command_line[at]);

  std::array<char, PATH_MAX> exe{};
  const bool has_exe = readlink("/proc/self/exe", exe.data(), exe.size() - 1) > 0;
  utsname system{};
  uname(&system);
  const Environment& start = environment();
  const api::ProcessFact fact = {
      .exe = has_exe ? exe.data() : nullptr,
      .argv = {argv.data(), argv.size()},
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
  record_variables(thread);
}

}  // namespace rdmatrace::record
