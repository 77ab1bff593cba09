// How a subcommand describes itself. Only main.cpp knows the parser.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace rdmatrace::commands {

struct Option {
  std::string names;       // Such as "-o,--output".
  std::string value_name;  // Empty for a flag.
  std::string help;        // Empty to hide it.
  std::string group;
  /// Called for each use, in order. It may throw InputError, whose text should say what was expected.
  std::function<void(const std::string&)> take;
};

class Command {
 public:
  /// The command's own options struct, which lives as long as this.
  template <class Options>
  Options& options() {
    auto made = std::make_shared<Options>();
    state_ = made;
    return *made;
  }

  /// The heading, in --help, of the options that follow.
  void group(std::string heading) { group_ = std::move(heading); }

  void option(std::string names, std::string value_name, std::string help,
              std::function<void(const std::string&)> take) {
    all_options.push_back({std::move(names), std::move(value_name), std::move(help), group_, std::move(take)});
  }
  void option(std::string names, std::string value_name, std::string help, std::string& into) {
    option(std::move(names), std::move(value_name), std::move(help), [&into](const std::string& text) { into = text; });
  }
  void flag(std::string names, std::string help, bool& into) {
    option(std::move(names), "", std::move(help), [&into](const std::string&) { into = true; });
  }

  /// Takes the words that are not options. `usage` is such as "[PATH...]".
  void operands(std::string usage, std::vector<std::string>& into) {
    operand_usage = std::move(usage);
    operand_words = &into;
  }

  std::vector<Option> all_options;
  std::string operand_usage;
  std::vector<std::string>* operand_words = nullptr;
  bool options_end_at_first_operand = false;
  bool operands_may_be_negative = false;  // As in -12 and -ENOMEM.
  /// Returns the exit status. InputError gives status 2.
  std::function<int()> run;

 private:
  std::shared_ptr<void> state_;
  std::string group_ = "Options";
};

}  // namespace rdmatrace::commands
