#pragma once

// Defines a case that `cases NAME` runs. By convention the healthy near misses begin with `ok_`.
#define CASE(name)                                        \
  void name();                                            \
  const bool name##_known = cases::add_case(#name, name); \
  void name()

namespace cases {

bool add_case(const char* name, void (*run)());

struct Options {
  bool two_processes = false;
  bool fixed = false;  // In field_cases: take the one cause of the fault away.
  int warm_up = 0;     // Healthy messages to exchange once a pair is connected.
};

inline Options options;

}  // namespace cases
