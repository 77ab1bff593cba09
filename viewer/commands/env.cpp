// rdmatrace env
#include <fmt/core.h>

#include "viewer/base/error.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/commands/launch/recording.hpp"
#include "viewer/describe/values.hpp"

namespace rdmatrace::commands {
namespace {

using base::shell_word;

struct Setup {
  std::string preload;
  std::string dir;
  std::vector<std::string> assignments;  // NAME=value, without LD_PRELOAD.
};

std::string with_flag(std::string_view flag, const Setup& setup) {
  std::string text = fmt::format("{} {}", flag, shell_word("LD_PRELOAD=" + setup.preload));
  for (const std::string& assignment : setup.assignments) text += fmt::format(" {} {}", flag, shell_word(assignment));
  return text + "\n";
}

std::string for_shell(const Setup& setup) {
  std::string text = "export LD_PRELOAD=\"${LD_PRELOAD:+$LD_PRELOAD:}\"" + shell_word(setup.preload) + "\n";
  for (const std::string& assignment : setup.assignments) {
    const size_t value = assignment.find('=') + 1;
    text += fmt::format("export {}{}\n", assignment.substr(0, value), shell_word(assignment.substr(value)));
  }
  return text;
}

std::string for_mpirun(const Setup& setup) { return with_flag("-x", setup); }

std::string systemd_line(std::string_view assignment) {
  std::string line = "Environment=\"";
  for (const char c : assignment) {
    if (c == '"' || c == '\\' || c == '%') line += c == '%' ? '%' : '\\';
    line += static_cast<unsigned char>(c) < ' ' ? "\\x" + base::bytes_text({&c, 1}) : std::string(1, c);
  }
  return line + "\"\n";
}

std::string for_systemd(const Setup& setup) {
  std::string text = "[Service]\n" + systemd_line("LD_PRELOAD=" + setup.preload);
  for (const std::string& assignment : setup.assignments) text += systemd_line(assignment);
  return text;
}

std::string for_container(const Setup& setup) {
  if (setup.dir.empty()) throw InputError("--format container needs -o DIR, or the traces would go with the container");
  if (setup.dir.find(':') != std::string::npos) throw InputError(setup.dir + ": a volume's path cannot hold a colon");
  return fmt::format("-v {} -v {} {}", shell_word(fmt::format("{0}:{0}:ro", setup.preload)),
                     shell_word(fmt::format("{0}:{0}", setup.dir)), with_flag("-e", setup));
}

using Format = std::string (*)(const Setup&);

struct EnvOptions {
  Variables given;
  Format format = for_shell;
};

Format format_named(const std::string& name) {
  if (name == "shell") return for_shell;
  if (name == "mpirun") return for_mpirun;
  if (name == "systemd") return for_systemd;
  if (name == "container") return for_container;
  throw InputError("expected shell, mpirun, systemd or container");
}

int env(const EnvOptions& options) {
  const Recording recording(options.given);
  Setup setup{find_preload(), recording.settings.dir, {}};
  if (setup.preload.find_first_of(" :") != std::string::npos) {
    throw InputError(setup.preload + ": LD_PRELOAD cannot name a path with a space or a colon; move it");
  }
  for (const auto& [name, value] : recording.variables) {
    setup.assignments.push_back(fmt::format("{}{}={}", config::kVariablePrefix, name, value));
  }
  base::Terminal out(base::Terminal::Stream::Unpaged);
  out.write(options.format(setup));
  out.finish();
  return 0;
}

}  // namespace

void define_env(Command& command) {
  auto& options = command.options<EnvOptions>();
  command.option("--format", "FORMAT", "Write them for a shell (the default), mpirun, systemd or a container",
                 [&](const std::string& name) { options.format = format_named(name); });
  command.group("Recording");
  add_recording_options(command, options.given);
  command.run = [&] { return env(options); };
}

}  // namespace rdmatrace::commands
