// rdmatrace diagnose
#include "viewer/commands/diagnose.hpp"

#include "viewer/base/error.hpp"
#include "viewer/base/progress.hpp"
#include "viewer/commands/input.hpp"
#include "viewer/views/diagnosis.hpp"

namespace rdmatrace::commands {
namespace {

constexpr size_t kLongestQuestion = 64 << 10;

struct DiagnoseOptions {
  InputOptions input;
  bool json = false;
  rules::DiagnoseOptions rules;
};

int diagnose(const DiagnoseOptions& options) {
  Input input(options.input);
  base::Progress progress("reading", input.bytes());
  rules::Diagnoser diagnoser;
  const model::Job job(
      input.traces(),
      diagnoser.watching({input.since, input.until, {}, [&](uint64_t done) { progress.update(done); }}));
  const rules::Diagnosis diagnosis = diagnoser.diagnose(job, input.symbolizer, options.rules);
  progress.finish();
  input.set.warn_about_damage();

  base::Terminal out;
  try {
    if (options.json) {
      views::write_diagnosis_json(out, job, diagnosis, input.symbolizer);
    } else {
      views::write_diagnosis(out, job, diagnosis, input.symbolizer);
    }
    out.finish();
  } catch (const base::OutputClosed&) {
    // The status still tells, as in `diagnose | head`.
  }
  return diagnosis.has_error() ? 1 : 0;
}

}  // namespace

void print_errors_found(const std::vector<std::string>& paths) {
  read::TraceSet set([](const std::string&) {});
  try {
    set.open(paths);
    rules::Diagnoser diagnoser;
    const model::Job job(set.traces(), diagnoser.watching({}));
    symbols::Symbolizer symbolizer;
    const rules::Diagnosis diagnosis = diagnoser.diagnose(job, symbolizer);
    if (!diagnosis.has_error()) return;
    base::Terminal out(base::Terminal::Stream::Stderr);
    views::write_diagnosis(out, job, diagnosis, symbolizer, true);
    out.line();
    out.finish();
  } catch (const InputError& error) {
    // The command's own exit status must still be passed on.
    base::say(std::string("no diagnosis: ") + error.what());
  } catch (const base::OutputClosed&) {
    return;
  }
}

void define_diagnose(Command& command) {
  auto& options = command.options<DiagnoseOptions>();
  command.flag("--json", "Print one JSON object, with the coverage and the findings", options.json);
  command.option("--saw", "TEXT", "Say where this error, status or line of a log came from",
                 [&](const std::string& text) {
                   if (text.find_first_not_of(" \t\r\n") == std::string::npos || text.size() > kLongestQuestion) {
                     throw InputError("expected an error's text, name or number, or a line of a log");
                   }
                   options.rules.saw = text;
                 });
  add_window_options(command, options.input);
  add_input_options(command, options.input);
  command.run = [&] { return diagnose(options); };
}

}  // namespace rdmatrace::commands
