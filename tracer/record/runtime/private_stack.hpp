// Running the recorder's heavier work where the program cannot notice it.
#pragma once

namespace rdmatrace::record {

/// A reference to a callable, which must outlive it.
class Work {
 public:
  template <class Callable>
  Work(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(&callable), call_([](const void* self) { (*static_cast<const Callable*>(self))(); }) {}

  void operator()() const { call_(callable_); }

 private:
  const void* callable_;
  void (*call_)(const void*);
};

/// Runs `work` on a large stack of ours, with signals blocked and cancellation off. It is skipped if there is no
/// memory for that stack. Where system calls are not allowed, it simply runs on the caller's stack. May be nested.
void on_private_stack(Work work);

/// As on_private_stack(), for work that opens up to three files and closes them again. If descriptors are scarce, it
/// gets a private copy of the descriptor table with some room in it: of the program's own descriptors, it may use only
/// standard error. It is skipped where system calls are not allowed.
void with_spare_descriptors(Work work);

}  // namespace rdmatrace::record
