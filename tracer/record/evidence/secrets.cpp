#include "tracer/record/evidence/secrets.hpp"

#include <algorithm>

namespace rdmatrace::record {
namespace {

/// Open MPI keeps its job's key in precondition_transports, and an env_list holds variables of any kind.
constexpr std::string_view kSignsOfASecret[] = {"key",    "token",   "secret",      "passw",       "passphrase",
                                                "_pass=", "-pass=",  "requirepass", "auth",        "cred",
                                                "cookie", "private", "env_list",    "precondition"};
/// Keys that are not secret: the numbers of partitions, and the sizes and modes of memory keys.
constexpr std::string_view kHarmlessKeys[] = {"pkey", "rkey_", "mkey", "key_size"};

constexpr std::string_view kHidden = "***";

/// Whether the word is only the name of an option or a setting, such as --api-key, whose value is the next word.
bool is_bare_name(std::string_view word) {
  // Without the dash, a word with digits is more likely a secret itself.
  const std::string_view signs = word.starts_with('-') ? "-_.0123456789" : "-_.";
  return std::ranges::all_of(
      word, [&](char c) { return signs.find(c) != std::string_view::npos || ((c | 32) >= 'a' && (c | 32) <= 'z'); });
}

}  // namespace

bool may_hold_a_secret(std::string_view entry) {
  std::string text(entry);
  std::transform(text.begin(), text.end(), text.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c + 32 : c; });
  for (const std::string_view harmless : kHarmlessKeys) {
    for (size_t at = 0; (at = text.find(harmless, at)) != std::string::npos;) text.erase(at, harmless.size());
  }
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  const bool has_login = has("://") && has("@");
  return has_login || std::any_of(std::begin(kSignsOfASecret), std::end(kSignsOfASecret), has);
}

std::vector<std::string> arguments_without_secrets(std::string_view command_line) {
  std::vector<std::string> words;
  for (bool follows_secret_name = false; !command_line.empty();) {
    const std::string_view word = command_line.substr(0, command_line.find('\0'));
    command_line.remove_prefix(std::min(word.size() + 1, command_line.size()));
    // The first word names the program. A server that has rewritten its title may have all of its words there.
    const bool is_program = words.empty() && word.find_first_of(" =") == std::string_view::npos;
    const bool is_suspect = !is_program && may_hold_a_secret(std::string(word) + '=');
    const bool is_value = follows_secret_name && !word.starts_with("--");
    follows_secret_name = is_suspect && is_bare_name(word) && (!is_value || word.starts_with('-'));
    const std::string_view name = word.substr(0, word.find('='));
    if (!is_value && (!is_suspect || (follows_secret_name && word.starts_with('-')))) {
      words.emplace_back(word);
    } else if (!is_value && name != word && is_bare_name(name)) {
      words.push_back(std::string(name).append("=").append(kHidden));
    } else {
      words.emplace_back(kHidden);
    }
  }
  return words;
}

}  // namespace rdmatrace::record
