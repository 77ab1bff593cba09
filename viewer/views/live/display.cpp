#include "viewer/views/live/display.hpp"

#include <unistd.h>

#include <chrono>
#include <clocale>
#include <cstring>
#include <utility>

#include "viewer/base/error.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/views/live/tables.hpp"
#include "viewer/views/summary/names.hpp"

// Last, and without the macros that would rename C++ members such as erase and move.
#define NCURSES_NOMACROS
#include <curses.h>

namespace rdmatrace::live {
namespace {

using Steady = std::chrono::steady_clock;

enum Colour : short { kPlain, kHeads, kSelected, kError, kWarning };

constexpr int kEscape = 27;
constexpr int kLinesAboveRows = 2;
constexpr int kLinesOfVerdict = 3;
constexpr std::chrono::milliseconds kFirstDelay{250};

constexpr const char* kHelp[] = {
    "Up, Down, PgUp, PgDn, Home, End   select a line",
    "Enter, Right                      show the connections of the selected process",
    "Esc, Left                         go back",
    "F6, >, <                          sort by the next or the previous column",
    "I                                 invert the order",
    "F4, \\, /                          show only the lines that hold some text",
    "Z                                 pause or resume",
    "F10, q                            quit",
    "",
    "SENT and RECEIVED follow the data: a traced peer's RDMA writes count as received.",
    "ERRORS counts failed completions. IDLE is the time since the last post or completion.",
    "A ? stands for traffic that cannot be seen. `rdmatrace diagnose` gives a verdict's evidence.",
    "",
    "Press any key to go back.",
};

class Curses {
 public:
  Curses() {
    std::setlocale(LC_CTYPE, "");
    // The ncurses that the tarball brings would look only in the folder that it was built for.
    setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
    if (newterm(nullptr, stdout, stdin) == nullptr)
      throw InputError("cannot draw on this terminal, since TERM names no known type; use --once");
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    set_escdelay(25);
    if (!has_colors() || std::getenv("NO_COLOR") != nullptr) return;
    start_color();
    use_default_colors();
    init_pair(kHeads, COLOR_BLACK, COLOR_GREEN);
    init_pair(kSelected, COLOR_BLACK, COLOR_CYAN);
    init_pair(kError, COLOR_RED, -1);
    init_pair(kWarning, COLOR_YELLOW, -1);
    has_colour_ = true;
  }
  Curses(const Curses&) = delete;
  Curses& operator=(const Curses&) = delete;
  ~Curses() { endwin(); }

  void put(int line, const std::string& text, Colour colour = kPlain) const {
    if (wmove(stdscr, line, 0) == ERR) return;
    waddstr(stdscr, summary::clipped(text, std::max(COLS, 3)).c_str());
    const attr_t fallback = colour == kHeads || colour == kSelected ? A_REVERSE : colour == kPlain ? A_NORMAL : A_BOLD;
    mvwchgat(stdscr, line, 0, -1, has_colour_ ? A_NORMAL : fallback, has_colour_ ? colour : kPlain, nullptr);
  }

 private:
  bool has_colour_ = false;
};

Colour colour_of(std::optional<rules::Severity> severity) {
  return !severity ? kPlain : *severity == rules::Severity::Error ? kError : kWarning;
}

/// How one table is looked at.
struct View {
  size_t column = kLastColumn;
  bool is_inverted = false;
  std::string filter;
  int selected = 0;
  int first_shown = 0;
};

class Display {
 public:
  explicit Display(Board& board) : board_(board) {}

  void run(std::chrono::nanoseconds delay) {
    auto due = Steady::now() + std::min<std::chrono::nanoseconds>(delay, kFirstDelay);
    curses_.put(0, "Measuring...");
    for (bool has_rates = false;;) {
      if (Steady::now() >= due) {
        if (!is_paused_) board_.update();
        has_rates = true;
        due = Steady::now() + delay;
      }
      if (has_rates) draw();
      const int64_t wait_ms = std::chrono::ceil<std::chrono::milliseconds>(due - Steady::now()).count();
      wtimeout(stdscr, static_cast<int>(std::clamp<int64_t>(wait_ms, 0, INT32_MAX)));
      const int key = wgetch(stdscr);
      if (key == ERR ? isatty(STDIN_FILENO) == 0 : !take(key)) return;
    }
  }

 private:
  View& view() { return is_open_ ? connections_ : processes_; }

  [[nodiscard]] const Row* chosen_row() const {
    const auto found = std::find_if(board_.rows().begin(), board_.rows().end(),
                                    [&](const Row& row) { return row.trace.name() == chosen_; });
    return found != board_.rows().end() ? &*found : nullptr;
  }

  [[nodiscard]] static int page() { return std::max(LINES - kLinesAboveRows - kLinesOfVerdict - 1, 1); }

  Table arranged_table() {
    const Row* row = chosen_row();
    is_open_ = is_open_ && row != nullptr;
    Table table = is_open_ ? connection_table(*row) : process_table(board_);
    View& current = view();
    std::erase_if(table.lines, [&](const Table::Line& line) {
      return std::none_of(line.cells.begin(), line.cells.end(), [&](const Cell& cell) {
        return strcasestr(cell.text.c_str(), current.filter.c_str()) != nullptr;
      });
    });
    columns_ = table.heads.size();
    current.column = std::min(current.column, columns_ - 1);
    table.sort(current.column, current.is_inverted);
    table.heads[current.column] += current.is_inverted ? "^" : "v";
    return table;
  }

  /// The selection stays with its process when the order changes.
  void place_selection(const Table& table) {
    View& current = view();
    const int count = static_cast<int>(table.lines.size());
    for (int at = 0; at < count && !is_open_; ++at) {
      if (table.lines[at].trace == chosen_) current.selected = at;
    }
    current.selected = std::clamp(current.selected + std::exchange(steps_, 0), 0, std::max(count - 1, 0));
    current.first_shown = std::clamp(current.first_shown, std::max(current.selected - page() + 1, 0), current.selected);
    if (!is_open_) chosen_ = count != 0 ? table.lines[current.selected].trace : "";
  }

  void draw() {
    werase(stdscr);
    if (shows_help_) {
      for (size_t at = 0; at < std::size(kHelp); ++at) curses_.put(static_cast<int>(at), kHelp[at]);
      return;
    }
    const Table table = arranged_table();
    place_selection(table);
    const Row* row = chosen_row();
    const View& current = view();
    curses_.put(0, (is_open_ ? "Connections of " + describe::process_name(row->trace) : headline(board_)) +
                       (is_paused_ ? " (paused)" : ""));
    const std::vector<std::string> text = table.text();
    curses_.put(1, text.front(), kHeads);
    const int end = std::min(current.first_shown + page(), static_cast<int>(table.lines.size()));
    for (int at = current.first_shown; at < end; ++at) {
      curses_.put(kLinesAboveRows + at - current.first_shown, text[at + 1],
                  at == current.selected ? kSelected : colour_of(table.lines[at].severity));
    }
    if (row != nullptr) draw_verdict(*row);
    const std::string keys = std::string("F1 Help  Enter Connections  Esc Back  F4 Filter  F6 Sort  F10 Quit") +
                             (current.filter.empty() ? "" : "  Filter: " + current.filter);
    curses_.put(LINES - 1, is_typing_ ? "Enter Done  Esc Clear  Filter: " + current.filter : keys, kSelected);
  }

  void draw_verdict(const Row& row) const {
    const std::string state = row.health.state.empty() ? "" : ", " + std::string(row.health.state);
    std::string rest =
        base::wrapped(summary::short_name(row.trace) + state + ": " + row.health.verdict.text(), 0, COLS);
    for (int at = 0; at < kLinesOfVerdict && !rest.empty(); ++at) {
      const size_t end = std::min(rest.find('\n'), rest.size());
      curses_.put(kLinesAboveRows + page() + at, rest.substr(0, end), colour_of(row.health.verdict.severity));
      rest.erase(0, end + 1);
    }
  }

  void type(int key) {
    std::string& filter = view().filter;
    is_typing_ = key != '\n' && key != KEY_ENTER && key != kEscape;
    if (key == kEscape) filter.clear();
    if ((key == KEY_BACKSPACE || key == '\x7f' || key == '\b') && !filter.empty()) filter.pop_back();
    if (key >= ' ' && key <= '~') filter += static_cast<char>(key);
  }

  /// Returns false for a key that quits.
  bool take(int key) {
    constexpr int kFar = 1 << 24;
    if (key == KEY_RESIZE || std::exchange(shows_help_, false)) return true;
    if (is_typing_) return type(key), true;
    switch (key) {
      case 'q':
      case KEY_F(10): return false;
      case 'h':
      case '?':
      case KEY_F(1): shows_help_ = true; break;
      case 'k':
      case KEY_UP: steps_ = -1; break;
      case 'j':
      case KEY_DOWN: steps_ = 1; break;
      case KEY_PPAGE: steps_ = -page(); break;
      case KEY_NPAGE: steps_ = page(); break;
      case KEY_HOME: steps_ = -kFar; break;
      case KEY_END: steps_ = kFar; break;
      case '\n':
      case KEY_ENTER:
      case KEY_RIGHT: is_open_ = true; break;
      case kEscape:
      case KEY_LEFT: is_open_ = false; break;
      case '>':
      case KEY_F(6): view().column = (view().column + 1) % columns_; break;
      case '<': view().column = (view().column + columns_ - 1) % columns_; break;
      case 'I': view().is_inverted = !view().is_inverted; break;
      case '/':
      case '\\':
      case KEY_F(4): is_typing_ = true; break;
      case 'Z': is_paused_ = !is_paused_; break;
      default: break;
    }
    return true;
  }

  Board& board_;
  Curses curses_;
  View processes_;
  View connections_;
  std::string chosen_;  // The name of the selected process's trace.
  size_t columns_ = 1;
  int steps_ = 0;         // By which the selection moves when it is next drawn.
  bool is_open_ = false;  // The chosen process's connections are shown.
  bool is_typing_ = false;
  bool is_paused_ = false;
  bool shows_help_ = false;
};

}  // namespace

void display(Board& board, read::Time delay_ns) { Display(board).run(std::chrono::nanoseconds(delay_ns)); }

}  // namespace rdmatrace::live
