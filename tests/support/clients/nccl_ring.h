// What the launcher of nccl_ring and its ranks share.
#pragma once

#include <stdbool.h>

extern const char* scenario;
extern int ranks;

bool is_scenario(const char* name);
// The number in an environment variable.
int setting(const char* variable, int fallback);

// Joins the ring and runs its steps. The two pipes carry NCCL's connection handles. Returns the exit status.
int run_rank(int to_previous, int from_next);
