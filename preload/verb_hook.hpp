// Hooks for the data path. Each is bound to one function of one provider, so it needs no lookup to forward a call,
// and forwards it rightly whatever has become of the recorder.
#pragma once

#include <array>
#include <atomic>
#include <utility>

#include "preload/call_site.hpp"
#include "preload/hook.hpp"
#include "preload/hook_table.hpp"
#include "preload/inject/schedule.hpp"
#include "tracer/record/calls/verbs.hpp"
#include "tracer/record/runtime/atomics.hpp"

namespace rdmatrace::preload {

/// mlx5 alone has a poll function for each mix of locking, stalling and CQE format.
inline constexpr size_t kHooksPerVerb = 12;

/// The function that each hook forwards to, by the hook's index and its Verb. Most programs use only the first row,
/// and so fetch one cache line for the usual steps of a request.
using Providers = std::array<std::array<std::atomic<void*>, format::kVerbSlots>, kHooksPerVerb>;
alignas(record::arena::kCacheLine) inline constinit Providers behind_tracing{};
inline constinit Providers behind_injection{};

/// `InPlace` is null, or a try_ function of a fast path, which comes first. One whose call has a result makes the call
/// itself.
template <Providers& Table, format::Verb Call, auto Traced, auto InPlace, class Result, class... Arguments>
class VerbHooks {
 public:
  using Function = Result (*)(Arguments...);

  static Function bind(Function provider) {
    static constexpr auto kHooks = []<size_t... Index>(std::index_sequence<Index...>) {
      return std::array<Function, kHooksPerVerb>{hook<Index>...};
    }
    (std::make_index_sequence<kHooksPerVerb>());
    void* real = reinterpret_cast<void*>(provider);
    for (size_t index = 0; index < kHooksPerVerb; ++index) {
      void* bound = nullptr;
      if (cell(index).compare_exchange_strong(bound, real, std::memory_order_relaxed) || bound == real)
        return kHooks[index];
    }
    for (size_t index = 0; index < kHooksPerVerb; ++index) {
      if (rebind_if_unloaded(cell(index), real)) return kHooks[index];
    }
    report_lack_of_hooks();
    return provider;
  }

 private:
  /// Few programs use more than so many, and only those have a fast path inline.
  static constexpr size_t kInlined = 2;

  template <size_t Index>
  static Result hook(Arguments... arguments) {
    if constexpr (std::is_null_pointer_v<decltype(InPlace)>) {
      return trace<Index>(arguments..., call_site());
    } else {
      if constexpr (std::is_invocable_v<decltype(InPlace), Arguments...>) {
        if (InPlace(arguments...)) [[likely]] {
          return provider<Index>()(arguments...);
        }
      } else if (Result result = 0; InPlace(arguments..., provider<Index>(), result)) [[likely]] {
        return result;
      }
      return rest_of_hook<Index>(arguments..., __builtin_return_address(0));
    }
  }

  /// Apart from the hook, so that InPlace does not pay for the frame that call_site() needs. The hook jumps here,
  /// unless it was compiled without optimisation.
  template <size_t Index>
  [[gnu::noinline]] static Result rest_of_hook(Arguments... arguments, const void* return_address) {
    return trace<Index>(arguments..., __builtin_return_address(0) == return_address ? call_site() : return_address);
  }

  template <size_t Index>
  [[gnu::always_inline]] static Function provider() {
    return reinterpret_cast<Function>(cell(Index).load(std::memory_order_relaxed));
  }

  template <size_t Index>
  [[gnu::always_inline]] static Result trace(Arguments... arguments, const void* site) {
    const record::Via via = {reinterpret_cast<void*>(provider<Index>()), reinterpret_cast<uintptr_t>(site)};
    if constexpr (Index < kInlined) {
      return Traced(arguments..., via);
    } else {
      return shared_body(arguments..., via);
    }
  }

  [[gnu::noinline]] static Result shared_body(Arguments... arguments, record::Via via) {
    return Traced(arguments..., via);
  }

  static std::atomic<void*>& cell(size_t index) { return Table[index][static_cast<size_t>(Call)]; }
};

/// Leaves a NULL slot NULL, since programs test features by it.
template <format::Verb Call, auto Traced, auto InPlace = nullptr, class Result, class... Arguments>
void patch(Result (*&slot)(Arguments...)) {
  const auto provider = record::load_relaxed(slot);
  if (provider == nullptr || is_ours(reinterpret_cast<void*>(provider))) return;
  record::store_release(slot, VerbHooks<behind_tracing, Call, Traced, InPlace, Result, Arguments...>::bind(provider));
}

/// The same for a verb that can fail. If a rule names it, `Injected` goes between our hook and the provider.
template <format::Verb Call, auto Traced, auto Injected, auto InPlace = nullptr, class Result, class... Arguments>
void patch_fallible(Result (*&slot)(Arguments...)) {
  auto provider = record::load_relaxed(slot);
  if (provider == nullptr || is_ours(reinterpret_cast<void*>(provider))) return;
  if (has_rule_for(api::id_of(Call)))
    provider = VerbHooks<behind_injection, Call, Injected, nullptr, Result, Arguments...>::bind(provider);
  record::store_release(slot, VerbHooks<behind_tracing, Call, Traced, InPlace, Result, Arguments...>::bind(provider));
}

}  // namespace rdmatrace::preload
