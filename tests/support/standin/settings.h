/* The STANDIN_* variables, which README.md describes. They are read once, when the library is loaded. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum provider { PROVIDER_PLAIN, PROVIDER_SIW, PROVIDER_EFA };
enum context_kind { CONTEXT_FULL, CONTEXT_EMPTY, CONTEXT_SHORT, CONTEXT_LEGACY };
enum { MAX_DELAYS = 128 };

struct settings {
  enum provider provider;
  enum context_kind context;
  unsigned rank;
  unsigned host;
  long delays_us[MAX_DELAYS];
  int delay_count;
  enum ibv_wc_status planted_status;
  long planted_send;
  long peer_messages;
};

extern struct settings settings;

/* True when STANDIN_FAIL plants a failure in this call of `function`. errno is then as that setting asks. */
bool planted_failure(const char* function);
