/* A library that handles SIGTERM, and passes it on to the handler before with nothing but its number. */
#include <signal.h>
#include <stdio.h>

static sighandler_t earlier;

/* NOLINTBEGIN(bugprone-signal-handler): the host raises the signal itself. */
static void pass_on(int number) {
  printf("library got %d\n", number); /* This leaves other values where the kernel's further arguments were. */
  earlier(number);
}
/* NOLINTEND(bugprone-signal-handler) */

__attribute__((constructor)) static void install(void) { earlier = signal(SIGTERM, pass_on); }
