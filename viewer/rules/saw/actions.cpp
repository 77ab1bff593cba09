#include "viewer/rules/saw/actions.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "tracer/api/calls.hpp"

namespace rdmatrace::rules::saw {
namespace {

/// How many words may stand between a verb and its object, as in "create RDMA CM event channel".
constexpr size_t kWordsBetween = 3;

/// The word at `index` as the names of functions have it.
std::string_view usual_word(const Words& words, size_t index) {
  static const std::unordered_map<std::string_view, std::string_view> synonyms = {
      {"alloc", "create"},       {"allocate", "create"},  {"allocating", "create"}, {"allocation", "create"},
      {"creating", "create"},    {"creation", "create"},  {"dealloc", "destroy"},   {"deallocate", "destroy"},
      {"free", "destroy"},       {"register", "reg"},     {"registering", "reg"},   {"registration", "reg"},
      {"deregister", "dereg"},   {"modifying", "modify"}, {"transition", "modify"}, {"posting", "post"},
      {"receive", "recv"},       {"memory", "mr"},        {"address", "addr"},      {"qpair", "qp"},
      {"resolution", "resolve"}, {"opening", "open"},     {"connecting", "connect"}};
  constexpr std::pair<std::string_view, std::string_view> kSpelledOut[] = {{"queue pair", "qp"},
                                                                           {"completion queue", "cq"},
                                                                           {"protection domain", "pd"},
                                                                           {"address handle", "ah"},
                                                                           {"address handler", "ah"}};
  const std::string_view word = words[index];
  for (const auto& [phrase, abbreviation] : kSpelledOut) {
    if (word.size() > 4 && phrase.starts_with(word) && words.match(index, phrase)) return abbreviation;
  }
  const auto synonym = synonyms.find(word);
  return synonym != synonyms.end() ? synonym->second : word;
}

using Actions = std::set<std::string, std::less<>>;

const Actions& traced_actions() {
  static const Actions actions = [] {
    Actions all;
    for (const api::Call& call : api::kCalls) {
      if (call.call_class != format::CallClass::Fact && call.call_class != format::CallClass::Syscall)
        all.insert(action_of(call.name));
    }
    return all;
  }();
  return actions;
}

bool is_verb(std::string_view word) {
  static const Actions verbs = [] {
    Actions all;
    for (const std::string& action : traced_actions()) all.insert(action.substr(0, action.find(' ')));
    return all;
  }();
  return verbs.contains(word);
}

}  // namespace

std::string action_of(std::string_view call) {
  if (call == "ibv_wr_complete") return "post send";
  const Words words(call);
  size_t last = words.size() - 1;
  while (last > 1 && (words[last] == "ex" || words[last].starts_with("iova"))) --last;
  std::string action(usual_word(words, 1));  // The first word is the library's prefix.
  return last > 1 ? action.append(" ").append(usual_word(words, last)) : action;
}

std::vector<std::string> actions_in(const Words& words) {
  std::vector<std::string> actions;
  const auto add = [&](std::string action) {
    if (!traced_actions().contains(action)) return false;
    if (std::find(actions.begin(), actions.end(), action) == actions.end()) actions.push_back(std::move(action));
    return true;
  };
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string_view word = usual_word(words, index);
    const bool is_prefix = word == "ibv" || word == "rdma" || word == "mlx5dv" || word == "efadv";
    size_t last = index;
    if (is_prefix && !words.is_joined(index, "_") && words.is_joined(index + 1, "_") &&
        add(action_of(words.joined(index, "_", &last)))) {
      index = last;
    } else if (is_verb(word)) {
      const auto with_object = [&](size_t at) {
        return add(std::string(word).append(" ").append(usual_word(words, at)));
      };
      bool has_object = false;
      for (size_t at = index + 1; !has_object && at <= index + 1 + kWordsBetween; ++at) has_object = with_object(at);
      if (!has_object && !with_object(index - 1) && !with_object(index - 2)) add(std::string(word));
    }
  }
  return actions;
}

}  // namespace rdmatrace::rules::saw
