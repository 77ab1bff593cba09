#include "viewer/rules/engine/middleware.hpp"

#include <algorithm>

#include "viewer/base/text.hpp"

namespace rdmatrace::rules {
namespace {

Middleware middleware_of(const read::Module& module) {
  constexpr std::pair<std::string_view, Middleware> kFileNames[] = {
      {"libnccl", Middleware::Nccl},        {"librccl", Middleware::Nccl}, {"libuct", Middleware::Ucx},
      {"libucp", Middleware::Ucx},          {"libucs", Middleware::Ucx},   {"libfabric", Middleware::Libfabric},
      {"libopen-pal", Middleware::OpenMpi}, {"mca_", Middleware::OpenMpi}, {"libmca_", Middleware::OpenMpi},
  };
  for (const auto& [start, middleware] : kFileNames) {
    if (base::base_name(module.path).starts_with(start)) return middleware;
  }
  return Middleware::None;
}

}  // namespace

Middleware middleware_at(const model::Process& process, uint64_t site) {
  const read::Module* module = process.trace->module_at(site);
  return module != nullptr ? middleware_of(*module) : Middleware::None;
}

bool has_loaded(const model::Process& process, Middleware middleware) {
  const std::vector<read::Module>& modules = process.trace->modules();
  return std::any_of(modules.begin(), modules.end(),
                     [&](const read::Module& module) { return middleware_of(module) == middleware; });
}

}  // namespace rdmatrace::rules
