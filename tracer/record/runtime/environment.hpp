// What the process was started with. It is read when the library is loaded, since programs later change directory,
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

/// The file that a standard stream led to.
struct StreamIdentity {
  bool is_open;
  dev_t device;
  ino_t inode;
  bool operator==(const StreamIdentity&) const = default;
};

StreamIdentity identify_stream(int fd);

struct Environment {
  config::Settings settings;  // Its paths are absolute.
  std::vector<config::Rule> rules;
  std::vector<std::string> complaints;
  config::Launcher launcher;
  format::Anchor loaded;  // When the library was loaded.
  pid_t loaded_pid;
  uid_t loaded_uid;
  StreamIdentity standard_output;
  StreamIdentity standard_error;
};

const Environment& environment();

}  // namespace rdmatrace::record
