#pragma once

#include <stdio.h>
#include <stdlib.h>

// Ends the program with status 2 if a step that the case relies on fails.
#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s (%m)\n", __LINE__, #condition), exit(2)))
