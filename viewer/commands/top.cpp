// rdmatrace top
#include <unistd.h>

#include <thread>

#include "viewer/base/terminal.hpp"
#include "viewer/commands/common/moment.hpp"
#include "viewer/commands/common/verdict_options.hpp"
#include "viewer/views/live/display.hpp"
#include "viewer/views/live/tables.hpp"

namespace rdmatrace::commands {
namespace {

struct TopOptions {
  std::vector<std::string> paths;
  bool once = false;
  bool json = false;
  read::Time delay_ns = read::kSecond;
  rules::DiagnoseOptions rules;
};

void write_text(base::Output& out, const live::Board& board) {
  out.line(live::headline(board));
  if (board.rows().empty()) return;
  live::Table table = live::process_table(board);
  table.sort(live::kLastColumn, false);
  for (const std::string& line : table.text()) out.line(line);
}

int top(const TopOptions& options) {
  if (!options.once && !options.json && isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) {
    std::vector<std::string> warnings;  // They would spoil the screen, so they wait until it is closed.
    live::Board board(options.paths, options.rules, [&](const std::string& line) { warnings.push_back(line); });
    live::display(board, options.delay_ns);
    for (const std::string& line : warnings) base::say(line);
    return 0;
  }
  live::Board board(options.paths, options.rules, base::say);
  base::Terminal out(base::Terminal::Stream::Unpaged);
  base::Json json(out);
  const bool repeats = options.json && !options.once;
  while (true) {
    if (repeats || !board.rows().empty()) std::this_thread::sleep_for(std::chrono::nanoseconds(options.delay_ns));
    repeats ? board.update() : board.update_fully();
    options.json ? live::write_json(json, board) : write_text(out, board);
    out.flush();
    if (!repeats) return 0;
  }
}

}  // namespace

void define_top(Command& command) {
  auto& options = command.options<TopOptions>();
  command.flag("--once", "Measure once, print the table and exit", options.once);
  command.flag("--json", "Print a JSON object for each measurement", options.json);
  command.option("-d,--delay", "TIME", "Measure over this long, such as 500ms or 5s (1s)",
                 [&](const std::string& text) { options.delay_ns = positive_duration(text); });
  add_verdict_options(command, options.rules);
  command.operands("[PATH...]", options.paths);
  command.run = [&] { return top(options); };
}

}  // namespace rdmatrace::commands
