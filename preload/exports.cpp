// The exported symbols. The version script that the build makes from the same rows gives each its version.

#include "preload/hook.hpp"
#include "tracer/record/lifecycle/startup.hpp"
#include "tracer/record/runtime/system_calls.hpp"

using rdmatrace::preload::Word;

#define EXPORT(name, ...)                                                                                            \
  extern "C" [[gnu::visibility("default")]] Word export_##name(Word, Word, Word, Word, Word, Word, Word) asm(#name); \
  Word export_##name(Word a, Word b, Word c, Word d, Word e, Word f, Word g) {                                       \
    const rdmatrace::preload::Target target = {&rdmatrace::api::call(rdmatrace::api::CallId::name), nullptr};        \
    return rdmatrace::preload::traced_call(a, b, c, d, e, f, g, target, __builtin_return_address(0));                \
  }
#include "tracer/api/calls.def"

namespace {

[[gnu::constructor]] void on_load() {
  const rdmatrace::record::KeepErrno keep;
  rdmatrace::record::on_load();
}

}  // namespace
