// Makes calls that the headers of this build may lack, if the running libibverbs has them.
#include <dlfcn.h>

#include <array>

#include "tests/support/programs/scenario.h"
#include "tracer/api/newer.hpp"

namespace newer = rdmatrace::api::newer;

namespace {

/// Says whether dlsym and dlvsym find a call, in the program's scope and in the library's.
template <class Function>
Function* look_up(const char* name, const char* version) {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  NEED(library);
  const std::array found = {dlsym(RTLD_DEFAULT, name), dlvsym(RTLD_DEFAULT, name, version), dlsym(library, name),
                            dlvsym(library, name, version)};
  printf("%s:", name);
  for (const void* address : found) printf(" %s", address != nullptr ? "found" : "absent");
  printf("\n");
  return reinterpret_cast<Function*>(found.back());
}

}  // namespace

int main() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  NEED(devices && devices[0]);
  ibv_context* context = ibv_open_device(devices[0]);
  NEED(context);
  ibv_pd* pd = ibv_alloc_pd(context);
  NEED(pd);

  if (auto* reg_mr_ex = look_up<ibv_mr*(ibv_pd*, newer::MrInitAttr*)>("ibv_reg_mr_ex", "IBVERBS_1.15")) {
    static std::array<char, 4096> buffer;
    newer::MrInitAttr attr{};
    attr.length = buffer.size();
    attr.access = IBV_ACCESS_LOCAL_WRITE;
    attr.comp_mask = newer::IBV_REG_MR_MASK_ADDR;
    attr.addr = buffer.data();
    printf("%s\n", errno_name(reg_mr_ex(pd, &attr) != nullptr ? 0 : errno));
  }
  if (auto* query_speed = look_up<int(ibv_context*, uint32_t, uint64_t*)>("ibv_query_port_speed", "IBVERBS_1.16")) {
    uint64_t speed = 0;
    printf("%s\n", errno_name(query_speed(context, 1, &speed)));
  }
}
