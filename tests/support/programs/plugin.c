/* Brings libibverbs into a host that did not link it. */
#include <dlfcn.h>

#include "loop.h"

void write_ten(void) {
  short_session(10);
  puts("done");
}

/* The plugin is RTLD_LOCAL, so these are found only if dlsym still takes the plugin for its caller. */
void look_up_own_scope(void) {
  printf("own symbol %s\n", dlsym(RTLD_DEFAULT, "write_ten") ? "found" : "absent");
  __typeof__(&ibv_get_device_list) get_device_list = dlsym(RTLD_DEFAULT, "ibv_get_device_list");
  printf("devices %s\n", get_device_list && get_device_list(NULL) ? "found" : "absent");
}
