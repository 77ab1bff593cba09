#include "preload/hook.hpp"

#include <atomic>
#include <cerrno>
#include <utility>

#include "preload/call_site.hpp"
#include "preload/hook_table.hpp"
#include "preload/imports.hpp"
#include "preload/inject/inject.hpp"
#include "preload/inject/schedule.hpp"
#include "preload/slots.hpp"
#include "tracer/record/calls/control.hpp"
#include "tracer/record/calls/syscalls.hpp"
#include "tracer/record/loader/real_function.hpp"

// NOLINTBEGIN: the linker's names.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];
extern "C" [[gnu::visibility("hidden")]] const char __etext[];
// NOLINTEND

namespace rdmatrace::preload {
namespace {

constexpr size_t kHooks = 384;

/// A hook is claimed by setting `real`, and may be handed out once `call` is set, with release order.
struct Binding {
  std::atomic<void*> real;
  std::atomic<const api::Call*> call;
};
constinit std::array<Binding, kHooks> bindings{};

template <size_t Index>
Word bound_hook(Word a, Word b, Word c, Word d, Word e, Word f, Word g) {
  const Binding& binding = bindings[Index];
  const Target target = {binding.call.load(std::memory_order_relaxed), binding.real.load(std::memory_order_relaxed)};
  // An export that dlsym gave out is called through a register too, but by the program itself.
  const bool is_slot = target.call->hook.how != api::Catch::Export && target.call->hook.how != api::Catch::Import;
  return traced_call(a, b, c, d, e, f, g, target, is_slot ? call_site() : __builtin_return_address(0));
}

constexpr auto kBoundHooks = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array<record::AnyFunction, kHooks>{bound_hook<Index>...};
}
(std::make_index_sequence<kHooks>());

void* find_real(const api::Call& call, uintptr_t site) {
  const record::AllowSystemCalls allow(!call.has(format::kFrequent));
  return record::real_function(call, site);
}

/// Fails a call that no loaded library has. Only a weak reference can reach one, since the loader checks all others.
Word fail_as_unsupported(const api::Call& call) {
  errno = EOPNOTSUPP;
  if (call.result.convention == format::Convention::Errno) return EOPNOTSUPP;
  return call.result.kind == format::Kind::Int ? ~Word{0} : 0;
}

}  // namespace

bool is_ours(const void* address) { return address >= __ehdr_start && address < __etext; }

void* hook_for(Target target) {
  if (target.real == nullptr || is_ours(target.real)) return target.real;
  for (size_t index = 0; index < kHooks; ++index) {
    Binding& binding = bindings[index];
    void* bound = nullptr;
    if (binding.real.compare_exchange_strong(bound, target.real, std::memory_order_relaxed)) {
      binding.call.store(target.call, std::memory_order_release);
    } else if (bound != target.real || binding.call.load(std::memory_order_acquire) != target.call) {
      continue;
    }
    return reinterpret_cast<void*>(kBoundHooks[index]);
  }
  for (size_t index = 0; index < kHooks; ++index) {
    // A hook that was another call's could be handed out for that call just as it is bound anew.
    if (bindings[index].call.load(std::memory_order_acquire) == target.call &&
        rebind_if_unloaded(bindings[index].real, target.real))
      return reinterpret_cast<void*>(kBoundHooks[index]);
  }
  report_lack_of_hooks();
  return target.real;
}

Word traced_call(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Target target, const void* site) {
  const api::Call& call = *target.call;
  record::CallFrame frame = {&call, {a, b, c, d, e, f, g}, reinterpret_cast<uintptr_t>(site)};
  Word& result = frame.words[api::kResultWord];
  if (call.hook.how == api::Catch::Import) {
    result = record::forward(target.real, frame.words);
    const bool failed =
        call.result.convention == format::Convention::Null ? result == 0 : record::result_of(call, result) == -1;
    if (failed) record::record_failed_syscall(frame);
    return result;
  }

  void* real = target.real != nullptr ? target.real : find_real(call, frame.site);
  if (real == nullptr) return fail_as_unsupported(call);
  if (api::id_of(call) == api::CallId::ibv_qp_to_qp_ex && !has_rule_for(api::CallId::ibv_qp_to_qp_ex) &&
      record::count_repeated_conversion(reinterpret_cast<const void*>(a)))
    return record::forward(real, frame.words);
  record::begin_call(frame);
  if (frame.is_recorded && !call.has(format::kFrequent)) watch_imports();
  const bool has_rule = frame.is_recorded && has_rule_for(api::id_of(call));
  result = has_rule ? inject::control_call(frame, real) : record::forward(real, frame.words);
  record::end_call(frame);
  // Also after a call that went unrecorded, or the data path of its object would stay unseen for good.
  if (!record::has_given_up() && !format::has_failed(call.result.convention, record::result_of(call, result)))
    patch_slots_after(frame);
  return result;
}

}  // namespace rdmatrace::preload
