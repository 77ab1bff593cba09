// The communication libraries that make RDMA calls on a program's behalf.
#pragma once

#include "viewer/model/process.hpp"

namespace rdmatrace::rules {

enum class Middleware { None, Nccl, Ucx, Libfabric, OpenMpi };

/// The library that made the call at `site`.
Middleware middleware_at(const model::Process& process, uint64_t site);

/// Whether the process had loaded that library.
bool has_loaded(const model::Process& process, Middleware middleware);

}  // namespace rdmatrace::rules
