// The one hook that serves every call with a row of fields.
//
// No traced function takes more than seven arguments, and none a float or a struct, so seven machine words stand
// for any of their signatures. Words that the caller did not pass are junk that is forwarded and never looked at.
#pragma once

#include <cstdint>

#include "tracer/api/calls.hpp"

namespace rdmatrace::preload {

using Word = uint64_t;
using AnyFunction = Word (*)(Word, Word, Word, Word, Word, Word, Word);

/// What a hook stands for. With no `real`, it is the next definition of the export.
struct Target {
  const api::Call* call;
  void* real;
};

inline Word forward(void* real, const api::Words& w) {
  return reinterpret_cast<AnyFunction>(real)(w[0], w[1], w[2], w[3], w[4], w[5], w[6]);
}

Word traced_call(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Target target, const void* site);

/// A function that traces `target`: the same one each time that it is asked for. If `target.real` is such a
/// function already, or there are none left, it is returned as it is.
void* hook_for(Target target);

/// Whether `address` is in this library.
bool is_ours(const void* address);

}  // namespace rdmatrace::preload
