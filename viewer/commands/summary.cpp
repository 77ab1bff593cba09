// rdmatrace summary
#include "viewer/base/progress.hpp"
#include "viewer/commands/common/input.hpp"
#include "viewer/views/summary/write.hpp"

namespace rdmatrace::commands {
namespace {

struct SummaryOptions {
  InputOptions input;
  bool json = false;
  bool all = false;
};

int summarise(const SummaryOptions& options) {
  Input input(options.input);
  base::Progress progress("reading", input.bytes());
  const summary::Summary summary(input.traces(),
                                 {input.since, input.until, {}, [&](uint64_t done) { progress.update(done); }});
  progress.finish();
  input.set.warn_about_damage();

  base::Terminal out;
  if (options.json) {
    base::Json json(out);
    summary::write_json(json, summary, input.symbolizer);
  } else {
    summary::write_text(out, summary, input.symbolizer, options.all);
  }
  out.finish();
  return 0;
}

}  // namespace

void define_summary(Command& command) {
  auto& options = command.options<SummaryOptions>();
  command.flag("--json", "Print one JSON object, with every process, QP and leaked object", options.json);
  command.flag("-a,--all", "Print every line, not only what fits one screen", options.all);
  add_window_options(command, options.input);
  add_input_options(command, options.input);
  command.run = [&] { return summarise(options); };
}

}  // namespace rdmatrace::commands
