// rdmatrace diff
#include "viewer/base/error.hpp"
#include "viewer/commands/common/input.hpp"
#include "viewer/views/diff/differences.hpp"

namespace rdmatrace::commands {
namespace {

struct DiffOptions {
  std::vector<std::string> runs;
  bool json = false;
};

diff::Profile read_run(const std::string& path) {
  InputOptions options;
  options.paths = {path};
  Input input(options);
  diff::Profile profile = diff::profile_of(input.traces(), input.symbolizer);
  input.set.warn_about_damage();
  return profile;
}

int compare(const DiffOptions& options) {
  if (options.runs.size() != 2)
    throw InputError("give two runs, the good one first; each is a trace, a folder of traces or a pack");
  const diff::Profile good = read_run(options.runs[0]);
  const std::vector<diff::Difference> differences = diff::differences(good, read_run(options.runs[1]));
  base::Terminal out;
  if (options.json) {
    base::Json json(out);
    diff::write_json(json, differences);
  } else {
    diff::write_text(out, differences);
  }
  out.finish();
  return 0;
}

}  // namespace

void define_diff(Command& command) {
  auto& options = command.options<DiffOptions>();
  command.flag("--json", "Print one JSON object, with every difference", options.json);
  command.operands("GOOD BAD", options.runs);
  command.run = [&] { return compare(options); };
}

}  // namespace rdmatrace::commands
