// The recording options as flags, and the variables that they become: what `run`, `env` and `clean` share.
#pragma once

#include <map>

#include "tracer/config/settings.hpp"
#include "viewer/commands/common/command.hpp"

namespace rdmatrace::commands {

/// Values by the name of their setting, such as "SIZE".
using Variables = std::map<std::string, std::string>;

/// A flag for each setting, or for those in `only`. A bad value is refused.
void add_recording_options(Command& command, Variables& given, std::initializer_list<std::string_view> only = {});

struct Recording {
  /// Takes the RDMATRACE_* variables of the environment, with `given` over them, and makes paths absolute. A bad
  /// variable is warned about and removed from the environment, so that no traced process repeats the warning.
  explicit Recording(const Variables& given);

  void set(const std::string& name, const std::string& value);

  Variables variables;
  config::Settings settings;
};

/// The absolute path of librdmatrace.so, which is found relative to this program. Throws InputError.
std::string find_preload();

}  // namespace rdmatrace::commands
