// rdmatrace pack
#include <fmt/core.h>
#include <unistd.h>

#include "viewer/base/error.hpp"
#include "viewer/commands/common/input.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/views/output_file.hpp"
#include "viewer/views/pack/writer.hpp"

namespace rdmatrace::commands {
namespace {

struct PackOptions {
  InputOptions input;
  std::string output;
  bool redact = false;
};

int make_pack(const PackOptions& options) {
  if (options.output.empty()) throw InputError("-o FILE is missing; see `rdmatrace pack --help`");
  if (options.output == "-" && isatty(STDOUT_FILENO) != 0) throw InputError("a pack is not written to a terminal");
  Input input(options.input);
  // Like the traces themselves, it holds keys.
  views::OutputFile out(options.output, input.set.files(), options.redact ? 0666 : 0600);
  base::Progress progress("packing", input.traces().size());
  const pack::Summary summary = pack::write_pack(input.traces(), input.symbolizer, options.redact, out, progress);
  out.commit();
  progress.finish();
  input.set.warn_about_damage();
  if (summary.unresolved != 0) {
    base::say(fmt::format("{} of {} have no source line; --debug-dir or --sysroot may find their debug information",
                          summary.unresolved, base::count_text(summary.sites, "call site")));
  }
  base::say(fmt::format("packed {}{} into {} ({})", base::count_text(input.traces().size(), "trace"),
                        options.redact ? ", redacted," : "", options.output == "-" ? "standard output" : options.output,
                        base::size_text(summary.bytes)));
  return 0;
}

}  // namespace

void define_pack(Command& command) {
  auto& options = command.options<PackOptions>();
  command.option("-o,--output", "FILE", "Write the pack to FILE, or with - to standard output", options.output);
  command.flag("--redact", "Replace hosts, paths, command lines, addresses and keys, and add no source lines",
               options.redact);
  add_input_options(command, options.input);
  command.run = [&] { return make_pack(options); };
}

}  // namespace rdmatrace::commands
