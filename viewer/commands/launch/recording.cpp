#include "viewer/commands/launch/recording.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "tracer/config/injection.hpp"
#include "viewer/base/error.hpp"
#include "viewer/base/output.hpp"
#include "viewer/commands/common/suggest.hpp"

namespace rdmatrace::commands {
namespace {

/// Empty if nothing is there.
std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), free);
  return real ? real.get() : "";
}

std::string absolute(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  while (path.starts_with("./")) path.erase(0, 2);
  if (path.starts_with('/')) return path;
  const std::string here = real_path(".");
  if (here.empty()) throw InputError(path + ": the current folder no longer exists");
  return path == "." ? here : (here == "/" ? here : here + "/") + path;
}

std::string flag_for(std::string_view setting) {
  std::string flag = "--" + lower_case(setting);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return setting == "DIR" ? "-o," + flag : flag;
}

std::string variable_for(std::string_view setting) { return std::string(config::kVariablePrefix).append(setting); }

}  // namespace

void add_recording_options(Command& command, Variables& given, std::initializer_list<std::string_view> only) {
  for (const config::Setting& setting : config::all_settings()) {
    if (only.size() != 0 && std::count(only.begin(), only.end(), setting.name) == 0) continue;
    const bool adds_up = setting.name == "INJECT";
    const auto take = [&given, &setting, adds_up](const std::string& value) {
      config::Settings trial;
      const std::string_view bare = config::bare_value(value);
      if (bare.empty() || !setting.parse(bare, trial)) throw InputError("expected " + std::string(setting.expected));
      std::string& whole = given[std::string(setting.name)];
      if (!adds_up) whole.clear();
      whole.append(whole.empty() ? "" : ";").append(bare);
    };
    command.option(flag_for(setting.name), std::string(setting.value_name),
                   std::string(setting.help) + (adds_up ? " (repeatable)" : ""), take);
  }
}

Recording::Recording(const Variables& given) {
  std::vector<std::string> inherited;
  std::vector<std::string> known;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(config::kVariablePrefix)) inherited.emplace_back(*entry);
  }
  for (const config::Setting& setting : config::all_settings()) known.push_back(variable_for(setting.name));
  for (const std::string& assignment : inherited) {
    const std::string variable = assignment.substr(0, assignment.find('='));
    const std::string name = variable.substr(config::kVariablePrefix.size());
    if (given.contains(name)) continue;
    if (const std::string complaint = config::apply_variable(assignment, settings); !complaint.empty()) {
      const bool is_known = std::count(known.begin(), known.end(), variable) != 0;
      base::say(complaint + (is_known ? "" : suggestion(variable, known)));
      unsetenv(variable.c_str());
    } else if (assignment.size() > variable.size() + 1) {
      variables[name] = assignment.substr(variable.size() + 1);
    }
  }
  for (const auto& [name, value] : given) set(name, value);
  if (const std::string complaint = config::parse_injection(settings).complaint; !complaint.empty()) {
    throw InputError(complaint);
  }
  if (const std::string complaint = config::resolve_conflicts(settings); !complaint.empty()) {
    base::say(complaint);
    set("SIZE", std::to_string(settings.size));
  }
  // The traced processes may each start in another folder.
  if (!settings.dir.empty()) set("DIR", absolute(settings.dir));
  if (!settings.home.empty()) set("HOME", absolute(settings.home));
  if (settings.logs_to_file()) set("LOG", absolute(settings.log));
}

void Recording::set(const std::string& name, const std::string& value) {
  variables[name] = value;
  config::apply_variable(variable_for(name) + "=" + value, settings);
}

std::string find_preload() {
  const std::string self = real_path("/proc/self/exe");
  const std::string folder = self.substr(0, self.rfind('/') + 1);
  for (const char* relative : {"../lib", RDMATRACE_LIBDIR_FROM_BINDIR, "../lib64", "."}) {
    std::string found = real_path(folder + relative + "/librdmatrace.so");
    if (!found.empty() && access(found.c_str(), R_OK) == 0) return found;
  }
  throw InputError("cannot find librdmatrace.so, which belongs in " + folder + RDMATRACE_LIBDIR_FROM_BINDIR);
}

}  // namespace rdmatrace::commands
