// The one hook that serves every call but posts, polls and ibv_wr_*. Seven machine words stand for any of their
// signatures, and the row in calls.def says what the words mean.
#pragma once

#include <cstdint>

#include "tracer/api/calls.hpp"

namespace rdmatrace::preload {

using Word = uint64_t;

/// What a hook stands for. With no `real`, it is the next definition of the export.
struct Target {
  const api::Call* call;
  void* real;
};

Word traced_call(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Target target, const void* site);

/// A function that traces `target`: the same one each time that it is asked for. If `target.real` is such a
/// function already, or there are none left, it is returned as it is.
void* hook_for(Target target);

/// Whether `address` is in this library.
bool is_ours(const void* address);

}  // namespace rdmatrace::preload
