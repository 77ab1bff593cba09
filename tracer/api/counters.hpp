// Which of a port's counters in sysfs bear on a failure. It goes by the words in their names, since every driver has
// its own and kernels rename them.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace rdmatrace::api {

enum class CounterKind { Fault, Congestion, Traffic };

constexpr CounterKind counter_kind(std::string_view name) {
  const auto has_any = [name](std::initializer_list<std::string_view> words) {
    return std::any_of(words.begin(), words.end(),
                       [name](std::string_view word) { return name.find(word) != std::string_view::npos; });
  };
  if (has_any({"cnp", "ecn", "xmit_wait", "pacing"})) return CounterKind::Congestion;
  // retrans_bytes would outweigh every count of events, and retrans_pkts says the same.
  if (name.ends_with("_bytes")) return CounterKind::Traffic;
  return has_any({"err", "down",    "discard", "drop",   "timeout", "retr",     "seq",      "dup",
                  "nak", "rnr",     "overrun", "out_of", "oos",     "recovery", "invalid",  "restart",
                  "crc", "missing", "no_perm", "exceed", "oflow",   "mismatch", "impaired", "unresponsive"})
             ? CounterKind::Fault
             : CounterKind::Traffic;
}

}  // namespace rdmatrace::api
