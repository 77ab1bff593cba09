#include "scenario.h"

void give_up(const char* condition, const char* file, int line) {
  fprintf(stderr, "%s:%d: %s does not hold (errno %d)\n", file, line, condition, errno);
  exit(99);
}

int run_scenario(const struct scenario* table, size_t count, int argc, char** argv) {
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

long number(const char* text) {
  NEED(text);
  return strtol(text, NULL, 0);
}

const char* errno_name(int error) {
  const char* name = error ? strerrorname_np(error) : "0";
  return name ? name : "unknown";
}

long status_kib(const char* field) {
  char line[256];
  long kib = -1;
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (strncmp(line, field, strlen(field)) == 0) kib = number(line + strlen(field));
  fclose(status);
  return kib;
}
