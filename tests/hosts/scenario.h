/* A host program is a table of scenarios, run as `PROGRAM SCENARIO [ARGUMENT...]`. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Status 99 means that the scenario could not be played, which no test expects. */
#define NEED(condition) need(!!(condition), #condition, __FILE__, __LINE__)
#define SCENARIO(function) \
  { #function, function }
#define RUN_SCENARIO(table, argc, argv) run_scenario(table, sizeof(table) / sizeof *(table), argc, argv)

struct scenario {
  const char* name;
  void (*play)(char** args);
};

static inline void need(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s does not hold (errno %d)\n", file, line, condition, errno);
  exit(99);
}

static inline long number(const char* text) {
  NEED(text);
  return strtol(text, NULL, 0);
}

static inline const char* errno_name(int error) {
  const char* name = error ? strerrorname_np(error) : "0";
  return name ? name : "unknown";
}

static inline int run_scenario(const struct scenario* table, size_t count, int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (size_t i = 0; i < count && argc > 1; i++) {
    if (strcmp(argv[1], table[i].name) != 0) continue;
    table[i].play(argv + 2);
    return 0;
  }
  fprintf(stderr, "usage: %s SCENARIO [ARGUMENT...]\n", argv[0]);
  for (size_t i = 0; i < count; i++) fprintf(stderr, "  %s\n", table[i].name);
  return 98;
}
