#include "settings.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct settings settings;

static struct {
  char function[64];
  int error;
  long from_call;
  atomic_long calls;
} failure;

/* A mistyped setting must not leave a test passing on the default behaviour. */
static _Noreturn void refuse(const char* name) {
  fprintf(stderr, "stand-in: cannot understand %s=%s\n", name, getenv(name));
  abort();
}

static int choice(const char* name, const char* const* words) {
  const char* value = getenv(name);
  if (!value) return 0;
  for (int i = 0; words[i]; i++)
    if (strcmp(value, words[i]) == 0) return i;
  refuse(name);
}

/* Reads up to `room` numbers with one character between them, and returns how many there were. */
static int numbers(const char* name, long* values, int room) {
  const char* text = getenv(name);
  if (!text) return 0;
  for (int count = 0; count < room;) {
    char* end;
    values[count++] = strtol(text, &end, 10);
    if (end == text) break;
    if (!*end) return count;
    text = end + 1;
  }
  refuse(name);
}

static long number(const char* name, long fallback) {
  numbers(name, &fallback, 1);
  return fallback;
}

static void read_failure(const char* name) {
  const char* text = getenv(name);
  char error[32];
  int used = 0;
  if (!text) return;
  if (sscanf(text, "%63[^:]:%31[^:]%n", failure.function, error, &used) != 2) refuse(name);
  failure.from_call = text[used] ? strtol(text + used + 1, NULL, 10) : 1;
  if (strcmp(error, "untouched") == 0) return;
  for (failure.error = 1; failure.error <= EHWPOISON; failure.error++) {
    const char* known = strerrorname_np(failure.error);
    if (known && strcmp(known, error) == 0) return;
  }
  refuse(name);
}

__attribute__((constructor)) static void read_settings(void) {
  settings.provider = choice("STANDIN_PROVIDER", (const char*[]){"plain", "siw", "efa", NULL});
  settings.context = choice("STANDIN_CONTEXT", (const char*[]){"full", "empty", "short", "legacy", NULL});
  settings.rank = number("STANDIN_RANK", 0);
  settings.host = number("STANDIN_HOST", 0);
  settings.delay_count = numbers("STANDIN_DELAY_US", settings.delays_us, MAX_DELAYS);
  settings.peer_messages = number("STANDIN_PEER_MESSAGES", LONG_MAX);
  long status[2] = {IBV_WC_SUCCESS, 1};
  numbers("STANDIN_STATUS", status, 2);
  settings.planted_status = status[0];
  settings.planted_send = status[1];
  read_failure("STANDIN_FAIL");
}

bool planted_failure(const char* function) {
  if (strcmp(function, failure.function) != 0 || ++failure.calls < failure.from_call) return false;
  if (failure.error) errno = failure.error;
  return true;
}
