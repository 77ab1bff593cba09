// Picks the subcommand, parses its options, and turns errors into exit statuses.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "viewer/base/error.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/commands/common/command.hpp"
#include "viewer/commands/common/suggest.hpp"

namespace rdmatrace::commands {

#define COMMAND(name, summary) void define_##name(Command& command);
#include "viewer/commands/commands.def"

namespace {

constexpr int kBadInput = 2;

struct Entry {
  std::string_view name;
  std::string_view summary;
  void (*define)(Command&);
};

constexpr Entry kCommands[] = {
#define COMMAND(name, summary) {#name, summary, define_##name},
#include "viewer/commands/commands.def"
};

int print(const std::string& text) {
  base::Terminal out(base::Terminal::Stream::Unpaged);
  out.write(text);
  out.finish();
  return 0;
}

std::string overview() {
  std::string text =
      "Traces RDMA programs and names the true cause of their failures.\n"
      "Usage: rdmatrace COMMAND [OPTIONS] [ARGUMENTS]\n\nCommands:\n";
  for (const Entry& entry : kCommands) {
    text.append("  ").append(entry.name).append(10 - entry.name.size(), ' ').append(entry.summary).append("\n");
  }
  return text + "\n`rdmatrace COMMAND --help` lists a command's options, and `man rdmatrace` has the rest.\n";
}

class Help : public CLI::Formatter {
 public:
  explicit Help(std::string usage) : usage_(std::move(usage)) { column_width(26); }

  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override { return usage_; }
  std::string make_group(std::string group, bool is_positional,
                         std::vector<const CLI::Option*> options) const override {
    // CLI11 would leave two empty lines between groups.
    std::string text = CLI::Formatter::make_group(std::move(group), is_positional, std::move(options));
    text.pop_back();
    return text;
  }
  std::string make_option_name(const CLI::Option* option, bool /*is_positional*/) const override {
    const std::string letter = option->get_snames().empty() ? "    " : "-" + option->get_snames().front() + ", ";
    return letter + "--" + option->get_lnames().front();
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_name().empty() ? "" : " " + option->get_type_name();
  }

 private:
  std::string usage_;
};

void add_option(CLI::App& app, const Option& option) {
  const auto take = [&option](const CLI::results_t& values) {
    for (const std::string& value : values) {
      try {
        option.take(value);
      } catch (const InputError& error) {
        throw InputError(option.names.substr(option.names.rfind(',') + 1) + " " + value + ": " + error.what());
      }
    }
    return true;
  };
  CLI::Option* added = app.add_option(option.names, take, option.help)->take_all();
  if (option.value_name.empty()) added->expected(0)->disable_flag_override();
  added->type_name(option.value_name)->group(option.help.empty() ? "" : option.group);
}

/// Operands do not go through the parser, which would split a word such as [a,b].
void take_operands(const Command& command, std::vector<std::string> words,
                   const std::vector<std::string>& after_dashes) {
  for (const std::string& word : words) {
    if (word.size() > 1 && word.starts_with(command.operands_may_be_negative ? "--" : "-")) {
      std::vector<std::string> known;
      for (const Option& option : command.all_options) {
        if (!option.help.empty()) known.push_back(option.names.substr(option.names.find("--")));
      }
      throw CLI::ParseError("there is no option " + word + suggestion(word, known), kBadInput);
    }
    if (command.options_end_at_first_operand) break;
  }
  const bool dashes_are_operand = command.options_end_at_first_operand && !words.empty();
  if (!after_dashes.empty())
    words.insert(words.end(), after_dashes.begin() + (dashes_are_operand ? 0 : 1), after_dashes.end());
  if (command.operand_words != nullptr) {
    *command.operand_words = std::move(words);
  } else if (!words.empty()) {
    throw CLI::ParseError("unexpected argument " + words.front(), kBadInput);
  }
}

int run_command(const Entry& entry, const std::vector<std::string>& words) {
  Command command;
  entry.define(command);
  const std::string name = "rdmatrace " + std::string(entry.name);
  CLI::App app(std::string(entry.summary) + ".", name);
  const std::string operands = command.operand_usage.empty() ? "" : " " + command.operand_usage;
  app.formatter(std::make_shared<Help>("Usage: " + name + " [OPTIONS]" + operands + "\n"));
  app.set_help_flag("-h,--help", "Print this help")->type_name("");
  app.allow_extras()->prefix_command(command.options_end_at_first_operand);
  for (const Option& option : command.all_options) add_option(app, option);
  try {
    const auto dashes = std::find(words.begin(), words.end(), "--");
    std::vector<std::string> reversed(std::make_reverse_iterator(dashes), words.rend());
    app.parse(reversed);
    take_operands(command, app.remaining(), {dashes, words.end()});
  } catch (const CLI::CallForHelp&) {
    return print(app.help());
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what() + ("; see `" + name + " --help`"));
  }
  return command.run();
}

int dispatch(std::vector<std::string> words) {
  if (words.empty()) {
    std::fputs(overview().c_str(), stderr);
    return kBadInput;
  }
  if (words[0] == "--version" || words[0] == "-V") return print("rdmatrace " RDMATRACE_VERSION "\n");
  if (words[0] == "help" || words[0] == "--help" || words[0] == "-h") {
    if (words.size() == 1) return print(overview());
    words = {words[1], "--help"};
  }
  std::vector<std::string> known;
  for (const Entry& entry : kCommands) {
    if (entry.name == words[0]) return run_command(entry, {words.begin() + 1, words.end()});
    known.emplace_back(entry.name);
  }
  throw InputError("there is no command " + words[0] + suggestion(words[0], known) + "; see `rdmatrace --help`");
}

}  // namespace
}  // namespace rdmatrace::commands

int main(int argc, char** argv) {
  using namespace rdmatrace;
  try {
    return commands::dispatch({argv + std::min(argc, 1), argv + argc});
  } catch (const base::OutputClosed&) {
    return 0;
  } catch (const std::bad_alloc&) {
    std::fputs("rdmatrace: out of memory\n", stderr);
  } catch (const std::exception& error) {
    base::say(error.what());
  }
  return commands::kBadInput;
}
