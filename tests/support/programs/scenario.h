/* A host program is a table of scenarios, run as `PROGRAM SCENARIO [ARGUMENT...]`. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NEED(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
#define SCENARIO(function) \
  { #function, function }
#define RUN_SCENARIO(table, argc, argv) run_scenario(table, sizeof(table) / sizeof *(table), argc, argv)

struct scenario {
  const char* name;
  void (*play)(char** args);
};

/* Exits with status 99, which no test expects: the scenario could not be played. */
__attribute__((noreturn)) void give_up(const char* condition, const char* file, int line);
int run_scenario(const struct scenario* table, size_t count, int argc, char** argv);
long number(const char* text);
const char* errno_name(int error);
/* A line of /proc/self/status, such as "RssAnon:". */
long status_kib(const char* field);

#ifdef __cplusplus
}
#endif
