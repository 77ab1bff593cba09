// What the process was started with. It is taken when the library is loaded, since programs later change directory,
// clear their environment and reuse descriptor 2.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tracer/config/injection.hpp"
#include "tracer/config/launcher.hpp"
#include "tracer/config/settings.hpp"
#include "tracer/format/layout.hpp"

namespace rdmatrace::record {

struct Environment {
  config::Settings settings;  // Its paths are absolute.
  std::vector<config::Rule> rules;
  std::vector<std::string> complaints;
  config::Launcher launcher;
  format::Anchor loaded;
  pid_t loaded_pid;
  bool has_stderr;
  dev_t stderr_device;
  ino_t stderr_inode;
};

const Environment& environment();

}  // namespace rdmatrace::record
