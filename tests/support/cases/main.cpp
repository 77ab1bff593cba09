// One fault per case, reported the way programs usually report it.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "case.hpp"
#include "end.hpp"

namespace cases {
namespace {

constexpr char usage[] =
    "usage: cases NAME [--extended | --extended-bare] [--two-processes] [--fixed] [--warm-up MESSAGES]\n"
    "With no argument, lists the names.\n";

auto& known_cases() {
  static std::map<std::string_view, void (*)()> known;
  return known;
}

bool parse_options(char** words) {
  for (; *words; ++words) {
    const std::string_view word = *words;
    if (word == "--extended") {
      api = Api::Extended;
    } else if (word == "--extended-bare") {
      api = Api::ExtendedBare;
    } else if (word == "--two-processes") {
      options.two_processes = true;
    } else if (word == "--fixed") {
      options.fixed = true;
    } else if (word == "--warm-up" && words[1]) {
      options.warm_up = atoi(*++words);
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

bool add_case(const char* name, void (*run)()) { return known_cases().emplace(name, run).second; }

}  // namespace cases

int main(int argc, char** argv) {
  using namespace cases;
  setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc < 2) {
    for (const auto& known : known_cases()) puts(known.first.data());
    return 0;
  }
  const auto found = known_cases().find(argv[1]);
  if (found == known_cases().end() || !parse_options(argv + 2)) {
    fputs(usage, stderr);
    return 98;
  }
  // Cases use fixed addresses and change interfaces, which must never happen on a real network.
  NEED(access("/sys/class/net/lab0", F_OK) == 0);
  tell("pid", getpid());
  found->second();
}
